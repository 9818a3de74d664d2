#include "values/cast.hpp"

#include <gtest/gtest.h>

#include <cmath>
#include <numeric>

#include "support/state_dict.hpp"
#include "unit/all_kernels.hpp"

namespace ckpt_doctor::testing {
namespace {

struct CastResult {
  std::string bytes;
  bool fits = false;
};

CastResult cast_with(const Kernels& kernels, DType from, const std::string& bytes, DType to) {
  CastResult result{std::string(bytes.size() / unit_size(from) * unit_size(to), '\0')};
  result.fits = cast_floats(from, bytes, to, result.bytes, kernels);
  return result;
}

std::string every_16_bit_value() {
  std::vector<std::uint16_t> values(1 << 16);
  std::iota(values.begin(), values.end(), 0);
  return raw_bytes(values);
}

TEST(Cast, RoundsToNearestEvenAndReportsOverflow) {
  struct Rounding {
    std::uint32_t from;
    DType dtype;
    std::uint16_t to;
    bool fits = true;
  };
  const std::vector<Rounding> roundings{
      {0x3F808000, DType::bf16, 0x3F80},                                            // a tie, down to even
      {0x3F818000, DType::bf16, 0x3F82},                                            // a tie, up to even
      {0x3F808001, DType::bf16, 0x3F81},        {0x00018000, DType::bf16, 0x0002},  // subnormal
      {0x80000000, DType::bf16, 0x8000},        {0x7F800000, DType::bf16, 0x7F80},
      {0x7F7FFFFF, DType::bf16, 0x7F80, false}, {0x3F801000, DType::f16, 0x3C00},
      {0x3F803000, DType::f16, 0x3C02},         {0x33000000, DType::f16, 0x0000},  // half of the least subnormal
      {0x33000001, DType::f16, 0x0001},         {0x387FE000, DType::f16, 0x0400},  // up to the least normal
      {0x477FEFFF, DType::f16, 0x7BFF},                                            // just below 65,520
      {0xC77FF000, DType::f16, 0xFC00, false},  {0xFF800000, DType::f16, 0xFC00}};
  constexpr std::size_t count = 35;  // whole vectors and a tail
  for (const Kernels& kernels : all_kernels()) {
    for (const Rounding& known : roundings) {
      const CastResult result = cast_with(kernels, DType::f32, raw_bytes(std::vector(count, known.from)), known.dtype);
      EXPECT_EQ(result.bytes, raw_bytes(std::vector(count, known.to))) << std::hex << known.from;
      EXPECT_EQ(result.fits, known.fits) << std::hex << known.from;
    }
  }
}

TEST(Cast, ANanStaysANanWhateverItsPayload) {
  for (const Kernels& kernels : all_kernels()) {
    for (const DType dtype : {DType::bf16, DType::f16}) {
      for (const std::uint32_t nan : {0x7F800001U, 0x7FFFFFFFU, 0xFFC00000U}) {
        const CastResult result = cast_with(kernels, DType::f32, raw_bytes(std::vector(32, nan)), dtype);
        EXPECT_TRUE(result.fits && std::isnan(decode_element(dtype, result.bytes.data()))) << std::hex << nan;
      }
    }
  }
}

TEST(Cast, WideningIsExactAndNarrowingUndoesIt) {
  const std::string narrow = every_16_bit_value();
  for (const DType dtype : {DType::bf16, DType::f16}) {
    const std::string wide = cast_with(best_kernels(), dtype, narrow, DType::f32).bytes;
    const std::string back = cast_with(best_kernels(), DType::f32, wide, dtype).bytes;
    for (std::size_t at = 0; at < narrow.size(); at += 2) {
      const double value = decode_element(dtype, &narrow[at]);
      if (std::isnan(value)) continue;
      ASSERT_EQ(decode_element(DType::f32, &wide[2 * at]), value);
      ASSERT_EQ(back.substr(at, 2), narrow.substr(at, 2));
    }
  }
}

TEST(Cast, VectorKernelsGiveThePortableBytes) {
  const std::string input = every_16_bit_value() + Dice(6).bytes(4 * 10'007);
  for (const DType from : {DType::f32, DType::bf16, DType::f16}) {
    for (const DType to : {DType::f32, DType::bf16, DType::f16}) {
      if (from == to) continue;
      const CastResult portable = cast_with(scalar_kernels(), from, input, to);
      for (const Kernels& kernels : all_kernels()) {
        const CastResult result = cast_with(kernels, from, input, to);
        EXPECT_TRUE(result.bytes == portable.bytes && result.fits == portable.fits)
            << info(from).name << " to " << info(to).name;
      }
    }
  }
}

// The vector kernels stop at the first value that does not fit, so these all do.
TEST(Cast, EveryInstructionSetRoundsAlike) {
  std::vector<std::uint32_t> values;
  for (std::uint32_t bits = 0; bits < f16_overflow; bits += 0x1000)
    values.insert(values.end(), {bits, (bits + 1) | 0x80000000U, bits + 0xFFF});
  const std::string input = " " + raw_bytes(values);
  for (const DType to : {DType::bf16, DType::f16}) {
    const std::string wanted = cast_with(scalar_kernels(), DType::f32, input.substr(1), to).bytes;
    for (const Kernels& kernels : all_kernels()) {
      std::string unaligned(wanted.size() + 1, ' ');
      EXPECT_TRUE(cast_floats(DType::f32, std::span(input).subspan(1), to, std::span(unaligned).subspan(1), kernels));
      EXPECT_TRUE(unaligned.substr(1) == wanted) << info(to).name;
    }
  }
  EXPECT_GE(all_kernels().size(), 2U);
}

TEST(Cast, EveryInstructionSetDecodesBlocksAlike) {
  const std::string bytes = Dice(3).bytes(1024);
  for (const char* type :
       {"Q4_0", "Q4_1", "Q5_0", "Q5_1", "Q8_0", "Q2_K", "Q3_K", "Q4_K", "Q5_K", "Q6_K", "IQ4_NL", "IQ4_XS", "MXFP4"}) {
    const auto decoded_by = [&](const Kernels& kernels) {
      std::vector<float> values(256);
      kernels.decoder_of(type)(reinterpret_cast<const std::uint8_t*>(bytes.data()), {.values = 256}, values);
      return raw_bytes(values);
    };
    for (const Kernels& kernels : all_kernels())
      EXPECT_TRUE(decoded_by(kernels) == decoded_by(all_kernels().back())) << type;
  }
}

TEST(Cast, DecodesTheExtremesOfFloat8) {
  EXPECT_EQ(decode_element(DType::f8_e4m3, "\x7E"), 448);
  EXPECT_EQ(decode_element(DType::f8_e4m3, "\x01"), 0x1p-9);
  EXPECT_EQ(decode_element(DType::f8_e5m2, "\xFB"), -57344);
  EXPECT_EQ(decode_element(DType::f8_e4m3fnuz, "\x7F"), 240);
  EXPECT_EQ(decode_element(DType::f8_e5m2fnuz, "\x7F"), 57344);
  EXPECT_EQ(decode_element(DType::f8_e8m0, "\xFE"), 0x1p127);
}

}  // namespace
}  // namespace ckpt_doctor::testing
