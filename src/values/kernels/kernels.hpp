#pragma once

#include <array>
#include <cstdint>
#include <span>
#include <string_view>
#include <vector>

#include "model/dtype.hpp"

namespace ckpt_doctor {

struct BlockEncoding;
struct Product;
struct Triage;

// The smallest float32 magnitudes that round to infinity.
inline constexpr std::uint32_t bf16_overflow = 0x7F7F8000;
inline constexpr std::uint32_t f16_overflow = 0x477FF000;

// The term `scatter` is summed with its root times this, since a product of four small numbers would leave the range of
// a float.
inline constexpr float scatter_lift = 0x1p20F;

// A word has a NaN or an infinity in each element whose bits under `mask` equal `wanted`. `ones` and `tops` have each
// element's lowest and highest bit.
struct NonFiniteWords {
  std::uint64_t mask;
  std::uint64_t wanted;
  std::uint64_t ones;
  std::uint64_t tops;
};

// Fills in the values of whole blocks, and returns the squared error that their steps should cause.
using BlockDecoder = double (*)(const std::uint8_t* blocks, const BlockEncoding& encoding, std::span<float> values);

// The inner loops, compiled for one instruction set. The first four take whole vectors and return how much they did.
// Their callers do the rest one by one, with the same result.
struct Kernels {
  std::size_t (*widen)(DType dtype, const char* from, char* to, std::size_t count);
  std::size_t (*narrow)(DType dtype, const char* from, char* to,
                        std::size_t count);  // stops before a value that is too large or not finite
  std::size_t (*triage)(const NonFiniteWords& pattern, std::span<const char> values, Triage& result);
  std::size_t (*add_product)(const Product& product, float* sums);
  std::array<double, 3> (*sum_errors)(std::array<const float*, 2> inputs, std::size_t size);
  std::array<double, 8> (*sum_changes)(std::array<const float*, 3> inputs, std::size_t size);
  BlockDecoder (*decoder_of)(std::string_view type);  // null for one that is not known
};

// Those of each instruction set that the processor has, with the best last.
std::vector<const Kernels*> supported_kernels();
const Kernels& best_kernels();

}  // namespace ckpt_doctor
