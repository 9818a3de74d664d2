// A part of kernels.cpp, which includes it once for each instruction set. The compiler vectorizes these loops.

// Each decoder fills in the values of one block, and returns the sum of their squared steps between levels.
using Block = const std::uint8_t* __restrict;
using Decoded = float* __restrict;

template <typename Number>
HWY_INLINE Number number_at(Block bytes) {
  Number number{};
  std::memcpy(&number, bytes, sizeof number);
  return number;
}

// Multiplying by a power of two moves the exponent, and gives subnormals their value too.
HWY_INLINE float half_at(Block bytes) {
  const std::uint32_t half = number_at<std::uint16_t>(bytes);
  const std::uint32_t magnitude = (half & 0x7FFFU) << 13U;
  const float value = (half & 0x7C00U) == 0x7C00U ? std::bit_cast<float>(magnitude | 0x7F800000U)
                                                  : std::bit_cast<float>(magnitude) * 0x1p112F;
  return std::bit_cast<float>(std::bit_cast<std::uint32_t>(value) | (half & 0x8000U) << 16U);
}

// Fills `Count` values with step * code(i) + offset.
template <int Count, typename Code>
HWY_INLINE float fill_run(Decoded values, float step, float offset, Code code) {
#pragma GCC unroll 1
  for (int i = 0; i < Count; ++i) values[i] = step * static_cast<float>(code(i)) + offset;
  return Count * step * step;
}

HWY_INLINE float decode_q8_0(Block block, Decoded values) {
  return fill_run<32>(values, half_at(block), 0, [=](int i) { return static_cast<std::int8_t>(block[2 + i]); });
}

// Q4_0, Q4_1, Q5_0 and Q5_1: a scale, perhaps a minimum, perhaps the fifth bits, and then the low four.
template <int Bits, bool HasMinimum>
HWY_INLINE float decode_legacy(Block block, Decoded values) {
  const float step = half_at(block);
  const float minimum = HasMinimum ? half_at(block + 2) : 0;
  Block rest = block + (HasMinimum ? 4 : 2);
  const std::uint32_t fifth = Bits == 5 ? number_at<std::uint32_t>(rest) : 0;
  Block low = rest + (Bits == 5 ? 4 : 0);
  constexpr int middle = HasMinimum ? 0 : 1 << (Bits - 1);
  float squares = 0;
  for (int half = 0; half < 2; ++half) {
    squares += fill_run<16>(values + std::ptrdiff_t{16} * half, step, minimum, [=](int i) {
      return ((low[i] >> 4 * half & 15) | static_cast<int>(fifth >> (16 * half + i) & 1U) << 4) - middle;
    });
  }
  return squares;
}

// In the K types with 2 bits in a field, 32 bytes hold four runs of 32 values.
HWY_INLINE int two_bits_at(Block fields, int run, int i) {
  return fields[run / 8 * 32 + run % 2 * 16 + i] >> (run / 2 % 4 * 2) & 3;
}

HWY_INLINE float decode_q2_k(Block block, Decoded values) {
  float squares = 0;
  for (int run = 0; run < 16; ++run, values += 16) {
    squares += fill_run<16>(values, half_at(block + 80) * static_cast<float>(block[run] & 15),
                            -half_at(block + 82) * static_cast<float>(block[run] >> 4),
                            [=](int i) { return two_bits_at(block + 16, run, i); });
  }
  return squares;
}

HWY_INLINE float decode_q3_k(Block block, Decoded values) {
  float squares = 0;
  for (int run = 0; run < 16; ++run, values += 16) {
    const int scale = ((block[96 + run % 8] >> run / 8 * 4 & 15) | (block[104 + run % 4] >> run / 4 * 2 & 3) << 4) - 32;
    squares += fill_run<16>(values, half_at(block + 108) * static_cast<float>(scale), 0, [=](int i) {
      return (two_bits_at(block + 32, run, i) | (block[run % 2 * 16 + i] >> run / 2 & 1) << 2) - 4;
    });
  }
  return squares;
}

// Q4_K and Q5_K: each run of 32 has a scale and a minimum of 6 bits.
template <int Bits>
HWY_INLINE float decode_with_minimums(Block block, Decoded values) {
  Block packed = block + 4;
  Block low = block + (Bits == 5 ? 48 : 16);
  const float scales = half_at(block);
  const float minimums = half_at(block + 2);
  float squares = 0;
#pragma GCC unroll 8
  for (int run = 0; run < 8; ++run) {
    const int scale = run < 4 ? packed[run] & 63 : (packed[run + 4] & 15) | packed[run - 4] >> 6 << 4;
    const int minimum = run < 4 ? packed[run + 4] & 63 : packed[run + 4] >> 4 | packed[run] >> 6 << 4;
    squares += fill_run<32>(values + std::ptrdiff_t{32} * run, scales * static_cast<float>(scale),
                            -minimums * static_cast<float>(minimum), [=](int i) {
                              return (low[run / 2 * 32 + i] >> run % 2 * 4 & 15) |
                                     (Bits == 5 ? (block[16 + i] >> run & 1) << 4 : 0);
                            });
  }
  return squares;
}

HWY_INLINE float decode_q6_k(Block block, Decoded values) {
  const float scales = half_at(block + 208);
  float squares = 0;
#pragma GCC unroll 16
  for (int run = 0; run < 16; ++run) {
    squares += fill_run<16>(values + std::ptrdiff_t{16} * run,
                            scales * static_cast<float>(static_cast<std::int8_t>(block[192 + run])), 0, [=](int i) {
                              return ((block[run / 8 * 64 + run % 4 * 16 + i] >> run / 4 % 2 * 4 & 15) |
                                      two_bits_at(block + 128, run, i) << 4) -
                                     32;
                            });
  }
  return squares;
}

// 32 values whose codes of 4 bits choose among uneven levels. `gap` is the typical distance of those.
HWY_INLINE float fill_by_levels(Block codes, const std::array<std::int8_t, 16>& levels, float gap, float scale,
                                Decoded values) {
  return gap * gap * fill_run<32>(values, scale, 0, [&](int i) { return levels[codes[i % 16] >> i / 16 * 4 & 15U]; });
}

inline constexpr std::array<std::int8_t, 16> iq4_levels{-127, -104, -83, -65, -49, -35, -22, -10,
                                                        1,    13,   25,  38,  53,  69,  89,  113};
inline constexpr float iq4_gap = 15;

HWY_INLINE float decode_iq4_nl(Block block, Decoded values) {
  return fill_by_levels(block + 2, iq4_levels, iq4_gap, half_at(block), values);
}

HWY_INLINE float decode_iq4_xs(Block block, Decoded values) {
  float squares = 0;
  for (std::ptrdiff_t run = 0; run < 8; ++run) {
    const int scale =
        ((block[4 + run / 2] >> run % 2 * 4 & 15) | (number_at<std::uint16_t>(block + 2) >> 2 * run & 3) << 4) - 32;
    squares += fill_by_levels(block + 8 + 16 * run, iq4_levels, iq4_gap, half_at(block) * static_cast<float>(scale),
                              values + 32 * run);
  }
  return squares;
}

HWY_INLINE float decode_mxfp4(Block block, Decoded values) {
  static constexpr std::array<std::int8_t, 16> doubled{0, 1, 2, 3, 4, 6, 8, 12, 0, -1, -2, -3, -4, -6, -8, -12};
  return fill_by_levels(block + 1, doubled, 2, std::ldexp(1.0F, block[0] - 128), values);
}

template <auto DecodeBlock>
double decode_each(const std::uint8_t* blocks, const BlockEncoding& encoding, std::span<float> values) {
  double squares = 0;
  for (std::size_t done = 0; done < values.size(); done += encoding.values, blocks += encoding.bytes)
    squares += DecodeBlock(blocks, &values[done]);
  return squares / 12;  // the mean square of an error that is uniform within a step
}

inline BlockDecoder decoder_of(std::string_view type) {
  static constexpr auto decoders =
      std::to_array<std::pair<std::string_view, BlockDecoder>>({{"Q4_0", decode_each<decode_legacy<4, false>>},
                                                                {"Q4_1", decode_each<decode_legacy<4, true>>},
                                                                {"Q5_0", decode_each<decode_legacy<5, false>>},
                                                                {"Q5_1", decode_each<decode_legacy<5, true>>},
                                                                {"Q8_0", decode_each<decode_q8_0>},
                                                                {"Q2_K", decode_each<decode_q2_k>},
                                                                {"Q3_K", decode_each<decode_q3_k>},
                                                                {"Q4_K", decode_each<decode_with_minimums<4>>},
                                                                {"Q5_K", decode_each<decode_with_minimums<5>>},
                                                                {"Q6_K", decode_each<decode_q6_k>},
                                                                {"IQ4_NL", decode_each<decode_iq4_nl>},
                                                                {"IQ4_XS", decode_each<decode_iq4_xs>},
                                                                {"MXFP4", decode_each<decode_mxfp4>}});
  for (const auto& [name, decoder] : decoders) {
    if (name == type) return decoder;
  }
  return nullptr;
}
