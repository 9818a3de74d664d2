#include "values/cast.hpp"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <cstring>
#include <limits>

namespace ckpt_doctor {
namespace {

constexpr std::uint32_t f32_magnitude = 0x7FFFFFFF;
constexpr std::uint32_t f32_infinity = 0x7F800000;

template <typename Number>
Number load(const char* bytes) {
  Number number{};
  std::memcpy(&number, bytes, sizeof number);
  return number;
}

template <typename Number>
void store(char* bytes, Number number) {
  std::memcpy(bytes, &number, sizeof number);
}

std::uint32_t widen_f16(std::uint32_t half) {
  const std::uint32_t sign = (half & 0x8000U) << 16U;
  const std::uint32_t magnitude = half & 0x7FFFU;
  if (magnitude > 0x7C00) return sign | 0x7FC00000U | magnitude << 13U;
  if (magnitude == 0x7C00) return sign | f32_infinity;
  if (magnitude < 0x400) return sign | std::bit_cast<std::uint32_t>(static_cast<float>(magnitude) * 0x1p-24F);
  return sign | ((magnitude << 13U) + (112U << 23U));
}

std::uint16_t narrow_to_f16(std::uint32_t bits) {
  const std::uint32_t magnitude = bits & f32_magnitude;
  std::uint32_t half = 0x7C00;
  if (magnitude > f32_infinity) {
    half = 0x7E00U | (magnitude >> 13U & 0x3FFU);
  } else if (magnitude < 113U << 23U) {
    // Adding 0.5 leaves exactly the subnormal's bits at the bottom, rounded by the processor.
    half = std::bit_cast<std::uint32_t>(std::bit_cast<float>(magnitude) + 0.5F) & 0x7FFU;
  } else if (magnitude < f16_overflow) {
    half = (magnitude - (112U << 23U) + 0xFFFU + (magnitude >> 13U & 1U)) >> 13U;
  }
  return static_cast<std::uint16_t>(half | (bits >> 16U & 0x8000U));
}

std::uint16_t narrow_to_bf16(std::uint32_t bits) {
  if ((bits & f32_magnitude) > f32_infinity) return 0x7FC0;
  return static_cast<std::uint16_t>((bits + 0x7FFFU + (bits >> 16U & 1U)) >> 16U);
}

void widen_portably(DType dtype, const char* from, char* to, std::size_t count) {
  for (std::size_t i = 0; i < count; ++i) {
    const std::uint32_t half = load<std::uint16_t>(from + 2 * i);
    store(to + 4 * i, dtype == DType::bf16 ? half << 16U : widen_f16(half));
  }
}

bool narrow_portably(DType dtype, const char* from, char* to, std::size_t count) {
  const std::uint32_t overflow = dtype == DType::bf16 ? bf16_overflow : f16_overflow;
  bool fits = true;
  for (std::size_t i = 0; i < count; ++i) {
    const auto bits = load<std::uint32_t>(from + 4 * i);
    if ((bits & f32_magnitude) >= overflow && (bits & f32_magnitude) < f32_infinity) fits = false;
    store(to + 2 * i, dtype == DType::bf16 ? narrow_to_bf16(bits) : narrow_to_f16(bits));
  }
  return fits;
}

void widen(DType dtype, const char* from, char* to, std::size_t count, const Kernels& kernels) {
  const std::size_t done = kernels.widen(dtype, from, to, count);
  widen_portably(dtype, from + 2 * done, to + 4 * done, count - done);
}

bool narrow(DType dtype, const char* from, char* to, std::size_t count, const Kernels& kernels) {
  const std::size_t done = kernels.narrow(dtype, from, to, count);
  return narrow_portably(dtype, from + 4 * done, to + 2 * done, count - done);
}

double decode_float8(DType dtype, std::uint8_t byte) {
  constexpr double not_a_number = std::numeric_limits<double>::quiet_NaN();
  if (dtype == DType::f8_e5m2) return std::bit_cast<float>(widen_f16(std::uint32_t{byte} << 8U));
  if (dtype == DType::f8_e8m0) return byte == 0xFF ? not_a_number : std::ldexp(1.0, byte - 127);
  if (dtype == DType::f8_e4m3 ? (byte & 0x7FU) == 0x7F : byte == 0x80) return not_a_number;
  const int fraction_bits = dtype == DType::f8_e5m2fnuz ? 2 : 3;
  const int bias = (1 << (6 - fraction_bits)) - (dtype == DType::f8_e4m3 ? 1 : 0);
  const int exponent = (byte & 0x7F) >> fraction_bits;
  const int fraction = (byte & ((1 << fraction_bits) - 1)) + (exponent > 0 ? 1 << fraction_bits : 0);
  return std::ldexp(byte >= 0x80 ? -fraction : fraction, std::max(exponent, 1) - bias - fraction_bits);
}

}  // namespace

bool cast_floats(DType from_dtype, std::span<const char> from, DType to_dtype, std::span<char> to,
                 const Kernels& kernels) {
  const std::size_t count = from.size() / unit_size(from_dtype);
  if (from_dtype == to_dtype) {
    std::copy(from.begin(), from.end(), to.begin());
    return true;
  }
  if (from_dtype == DType::f32) return narrow(to_dtype, from.data(), to.data(), count, kernels);
  if (to_dtype == DType::f32) {
    widen(from_dtype, from.data(), to.data(), count, kernels);
    return true;
  }
  bool fits = true;
  std::array<char, 4096> wide{};
  for (std::size_t done = 0; done < count; done += wide.size() / 4) {
    const std::size_t step = std::min(count - done, wide.size() / 4);
    widen(from_dtype, from.data() + 2 * done, wide.data(), step, kernels);
    fits = narrow(to_dtype, wide.data(), to.data() + 2 * done, step, kernels) && fits;
  }
  return fits;
}

double decode_element(DType dtype, const char* element) {
  switch (dtype) {
    case DType::f64:
      return load<double>(element);
    case DType::f32:
      return load<float>(element);
    case DType::bf16:
      return std::bit_cast<float>(std::uint32_t{load<std::uint16_t>(element)} << 16U);
    case DType::f16:
      return std::bit_cast<float>(widen_f16(load<std::uint16_t>(element)));
    case DType::i64:
      return static_cast<double>(load<std::int64_t>(element));
    case DType::u64:
      return static_cast<double>(load<std::uint64_t>(element));
    case DType::i32:
      return load<std::int32_t>(element);
    case DType::u32:
      return load<std::uint32_t>(element);
    case DType::i16:
      return load<std::int16_t>(element);
    case DType::u16:
      return load<std::uint16_t>(element);
    case DType::i8:
      return load<std::int8_t>(element);
    default:
      break;
  }
  const auto byte = load<std::uint8_t>(element);
  return info(dtype).is_float && info(dtype).bits == 8 ? decode_float8(dtype, byte) : byte;
}

}  // namespace ckpt_doctor
