#include "model/dtype.hpp"

#include <array>

namespace ckpt_doctor {
namespace {

constexpr std::array<DTypeInfo, 22> all_dtypes{{
    {DType::boolean, "BOOL", "bool", "Bool", 8, false},
    {DType::f4, "F4", "float4_e2m1fn_x2", "", 4, true},
    {DType::f6_e2m3, "F6_E2M3", "", "", 6, true},
    {DType::f6_e3m2, "F6_E3M2", "", "", 6, true},
    {DType::u8, "U8", "uint8", "Byte", 8, false},
    {DType::i8, "I8", "int8", "Char", 8, false},
    {DType::f8_e5m2, "F8_E5M2", "float8_e5m2", "", 8, true, 0x7C, 0x7C},
    {DType::f8_e4m3, "F8_E4M3", "float8_e4m3fn", "", 8, true, 0x7F, 0x7F},
    {DType::f8_e8m0, "F8_E8M0", "float8_e8m0fnu", "", 8, true, 0xFF, 0xFF},
    {DType::f8_e4m3fnuz, "F8_E4M3FNUZ", "float8_e4m3fnuz", "", 8, true, 0xFF, 0x80},
    {DType::f8_e5m2fnuz, "F8_E5M2FNUZ", "float8_e5m2fnuz", "", 8, true, 0xFF, 0x80},
    {DType::i16, "I16", "int16", "Short", 16, false},
    {DType::u16, "U16", "uint16", "", 16, false},
    {DType::f16, "F16", "float16", "Half", 16, true, 0x7C00, 0x7C00},
    {DType::bf16, "BF16", "bfloat16", "BFloat16", 16, true, 0x7F80, 0x7F80},
    {DType::i32, "I32", "int32", "Int", 32, false},
    {DType::u32, "U32", "uint32", "", 32, false},
    {DType::f32, "F32", "float32", "Float", 32, true, 0x7F800000, 0x7F800000},
    {DType::c64, "C64", "complex64", "ComplexFloat", 64, true, 0x7F800000, 0x7F800000},
    {DType::f64, "F64", "float64", "Double", 64, true, 0x7FF0000000000000, 0x7FF0000000000000},
    {DType::i64, "I64", "int64", "Long", 64, false},
    {DType::u64, "U64", "uint64", "", 64, false},
}};

std::optional<DType> find_dtype(std::string_view DTypeInfo::*field, std::string_view name) {
  for (const DTypeInfo& entry : all_dtypes) {
    if (!name.empty() && entry.*field == name) return entry.dtype;
  }
  return std::nullopt;
}

}  // namespace

const DTypeInfo& info(DType dtype) { return all_dtypes.at(static_cast<std::size_t>(dtype)); }
std::optional<DType> dtype_named(std::string_view name) { return find_dtype(&DTypeInfo::name, name); }
std::optional<DType> dtype_of_torch_name(std::string_view name) { return find_dtype(&DTypeInfo::torch_name, name); }
std::optional<DType> dtype_of_storage_name(std::string_view name) { return find_dtype(&DTypeInfo::storage_name, name); }

}  // namespace ckpt_doctor
