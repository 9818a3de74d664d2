#pragma once

#include <cstdint>
#include <string_view>

// What the Hub refuses in a push, unless it is in Git LFS or Xet. The figures are those of Hugging Face's git-hf.
namespace ckpt_doctor::hub_refusals {

inline constexpr std::uint64_t largest_file = 10 << 20;
inline constexpr std::uint64_t largest_binary_file = 100'000;
inline constexpr std::uint64_t sample_size = 512;

// For that many bytes from the start of a file.
bool is_binary(std::string_view sample);

}  // namespace ckpt_doctor::hub_refusals
