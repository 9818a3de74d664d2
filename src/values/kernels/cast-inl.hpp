// A part of kernels.cpp, which includes it once for each instruction set.

// These work on the bits, because the conversions of the instruction sets round differently, and some flush subnormals.
using Words = hn::ScalableTag<std::uint32_t>;
using Halves = hn::Rebind<std::uint16_t, Words>;
using WordVector = hn::Vec<Words>;

HWY_INLINE WordVector each_word(std::uint32_t value) { return hn::Set(Words(), value); }

// For words whose top bit is clear.
HWY_INLINE hn::Mask<Words> is_below(WordVector words, std::uint32_t bound) {
  const hn::RebindToSigned<Words> integers;
  return hn::RebindMask(Words(), hn::Lt(hn::BitCast(integers, words), hn::BitCast(integers, each_word(bound))));
}

HWY_INLINE WordVector from_f16(WordVector half) {
  const hn::RebindToFloat<Words> floats;
  const WordVector magnitude = hn::And(half, each_word(0x7FFF));
  const WordVector shifted = hn::ShiftLeft<13>(magnitude);
  const auto subnormal =
      hn::Mul(hn::ConvertTo(floats, hn::BitCast(hn::RebindToSigned<Words>(), magnitude)), hn::Set(floats, 0x1p-24F));
  const WordVector finite = hn::IfThenElse(is_below(magnitude, 0x400), hn::BitCast(Words(), subnormal),
                                           hn::Add(shifted, each_word(112U << 23U)));
  const WordVector other =
      hn::Or(shifted, hn::IfThenElse(is_below(magnitude, 0x7C01), each_word(0x7F800000), each_word(0x7FC00000)));
  return hn::Or(hn::ShiftLeft<16>(hn::Xor(half, magnitude)),
                hn::IfThenElse(is_below(magnitude, 0x7C00), finite, other));
}

HWY_INLINE WordVector to_f16(WordVector bits, WordVector magnitude) {
  const hn::RebindToFloat<Words> floats;
  const WordVector subnormal =
      hn::And(hn::BitCast(Words(), hn::Add(hn::BitCast(floats, magnitude), hn::Set(floats, 0.5F))), each_word(0x7FF));
  const WordVector odd = hn::And(hn::ShiftRight<13>(magnitude), each_word(1));
  const WordVector normal = hn::ShiftRight<13>(hn::Add(hn::Sub(magnitude, each_word((112U << 23U) - 0xFFFU)), odd));
  return hn::Or(hn::ShiftRight<16>(hn::Xor(bits, magnitude)),
                hn::IfThenElse(is_below(magnitude, 113U << 23U), subnormal, normal));
}

HWY_INLINE WordVector to_bf16(WordVector bits) {
  return hn::ShiftRight<16>(hn::Add(hn::Add(bits, each_word(0x7FFF)), hn::And(hn::ShiftRight<16>(bits), each_word(1))));
}

// The bytes of a file need not be aligned for their type.
template <typename Tag>
HWY_INLINE hn::Vec<Tag> load_bytes(Tag /*tag*/, const char* bytes) {
  hn::Vec<Tag> vector = hn::Zero(Tag());
  std::memcpy(static_cast<void*>(&vector), bytes, hn::Lanes(Tag()) * sizeof(hn::TFromD<Tag>));
  return vector;
}

template <typename Tag>
HWY_INLINE void store_bytes(Tag /*tag*/, hn::Vec<Tag> vector, char* bytes) {
  std::memcpy(bytes, &vector, hn::Lanes(Tag()) * sizeof(hn::TFromD<Tag>));
}

inline std::size_t widen_vectors(DType dtype, const char* from, char* to, std::size_t count) {
  std::size_t done = 0;
  for (; done + hn::Lanes(Words()) <= count; done += hn::Lanes(Words())) {
    const WordVector half = hn::PromoteTo(Words(), load_bytes(Halves(), from + 2 * done));
    store_bytes(Words(), dtype == DType::bf16 ? hn::ShiftLeft<16>(half) : from_f16(half), to + 4 * done);
  }
  return done;
}

inline std::size_t narrow_vectors(DType dtype, const char* from, char* to, std::size_t count) {
  std::size_t done = 0;
  for (; done + hn::Lanes(Words()) <= count; done += hn::Lanes(Words())) {
    const WordVector bits = load_bytes(Words(), from + 4 * done);
    const WordVector magnitude = hn::And(bits, each_word(0x7FFFFFFF));
    if (!hn::AllTrue(Words(), is_below(magnitude, dtype == DType::bf16 ? bf16_overflow : f16_overflow))) break;
    const WordVector half = dtype == DType::bf16 ? to_bf16(bits) : to_f16(bits, magnitude);
    store_bytes(Halves(), hn::DemoteTo(Halves(), hn::BitCast(hn::RebindToSigned<Words>(), half)), to + 2 * done);
  }
  return done;
}
