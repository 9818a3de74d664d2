#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace ckpt_doctor {

// Every dtype of safetensors, in the ascending rank by which its writer orders tensors.
enum class DType : std::uint8_t {
  boolean,
  f4,
  f6_e2m3,
  f6_e3m2,
  u8,
  i8,
  f8_e5m2,
  f8_e4m3,
  f8_e8m0,
  f8_e4m3fnuz,
  f8_e5m2fnuz,
  i16,
  u16,
  f16,
  bf16,
  i32,
  u32,
  f32,
  c64,
  f64,
  i64,
  u64
};

struct DTypeInfo {
  DType dtype;
  std::string_view name;          // in a safetensors header
  std::string_view torch_name;    // after "torch."
  std::string_view storage_name;  // in "torch.<X>Storage"
  unsigned bits;
  bool is_float;
  // A number is NaN or infinite when its bits under the mask are these. The defaults match nothing.
  std::uint64_t non_finite_mask = 0;
  std::uint64_t non_finite_bits = 1;
};

// How a quantized type packs the values of a row: so many into a block of so many bytes, among which are their scales.
struct BlockEncoding {
  std::string name;  // "Q4_K"
  std::uint64_t values = 1;
  std::uint64_t bytes = 0;              // 0 when the size is not known
  std::vector<std::uint64_t> scales{};  // their offsets in a block
  std::uint32_t exponent_bits = 0;      // a scale with all of these set is not finite
};

const DTypeInfo& info(DType dtype);
std::optional<DType> dtype_named(std::string_view name);
std::optional<DType> dtype_of_torch_name(std::string_view name);
std::optional<DType> dtype_of_storage_name(std::string_view name);

// The bytes of the smallest addressable unit. Floats narrower than a byte are addressed by the byte, as torch does.
inline std::uint64_t unit_size(DType dtype) { return (info(dtype).bits + 7) / 8; }

// A complex number is two floats.
inline DType real_part_of(DType dtype) { return dtype == DType::c64 ? DType::f32 : dtype; }

// The dtypes between which a tensor can be cast as it is read.
inline bool can_cast(DType dtype) { return dtype == DType::f16 || dtype == DType::bf16 || dtype == DType::f32; }

// The dtypes of weights that are not quantized.
inline bool is_plain_float(DType dtype) { return can_cast(dtype) || dtype == DType::f64; }

}  // namespace ckpt_doctor
