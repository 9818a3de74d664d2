#include "values/triage.hpp"

#include <gtest/gtest.h>

#include "support/state_dict.hpp"
#include "unit/all_kernels.hpp"

namespace ckpt_doctor::testing {
namespace {

// One element amid zeros must be seen by both kinds of kernel.
void expect_triage(DType dtype, std::uint64_t bits, std::size_t place, bool is_non_finite) {
  constexpr std::size_t count = 141;  // whole vectors and a tail
  const std::size_t unit = unit_size(dtype);
  std::string values(count * unit, '\0');
  values.replace(place % count * unit, unit, raw_bytes<std::uint64_t>({bits}), 0, unit);
  for (const Kernels& kernels : all_kernels()) {
    EXPECT_TRUE(triage(dtype, values, kernels) == (Triage{bits == 0, is_non_finite}))
        << info(dtype).name << " at " << place << ": " << std::hex << bits;
  }
}

TEST(ValueTriage, KnowsEveryFloat8) {
  const std::map<DType, Shape> non_finite{
      {DType::f8_e4m3, {0x7F, 0xFF}}, {DType::f8_e5m2, {0x7C, 0x7D, 0x7E, 0x7F, 0xFC, 0xFD, 0xFE, 0xFF}},
      {DType::f8_e4m3fnuz, {0x80}},   {DType::f8_e5m2fnuz, {0x80}},
      {DType::f8_e8m0, {0xFF}},       {DType::u8, {}}};
  for (const auto& [dtype, codes] : non_finite) {
    for (std::uint64_t bits = 0; bits < 256; ++bits) expect_triage(dtype, bits, bits, contains(codes, bits));
  }
}

TEST(ValueTriage, TellsTheLargestValueFromInfinityAtEveryPlace) {
  const std::map<DType, std::uint64_t> infinities{
      {DType::f16, 0x7C00}, {DType::bf16, 0x7F80}, {DType::f32, 0x7F800000}, {DType::f64, 0x7FF0000000000000}};
  for (const auto& [dtype, infinity] : infinities) {
    const std::uint64_t sign = std::uint64_t{1} << (info(dtype).bits - 1);
    for (std::size_t place = 0; place < 141; ++place) {
      expect_triage(dtype, infinity - 1, place, false);
      expect_triage(dtype, sign | (infinity - 1), place, false);
      expect_triage(dtype, infinity, place, true);
      expect_triage(dtype, sign | (infinity + 1), place, true);
    }
  }
}

}  // namespace
}  // namespace ckpt_doctor::testing
