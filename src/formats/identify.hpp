#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "model/weight_file.hpp"

// Tells files apart by their first bytes, as the loaders do.
namespace ckpt_doctor {

inline constexpr std::size_t identifying_size = 512;

enum class Content { safetensors, zip, pickle, other };

// Pickles of protocols 0 and 1 have no signature, and count as `other`.
Content identify(std::string_view start);

// What stands in place of the wanted content: an LFS pointer, an error page, zeros, or another known format.
std::optional<Defect> identify_stub(std::string_view start, std::uint64_t file_size, bool wants_json);

// The format of a `.bin` file that is another tool's, and no pickle.
std::optional<std::string> identify_other_tool(std::string_view start);

struct LfsPointer {
  std::string sha256;
  std::uint64_t size = 0;
};

std::optional<LfsPointer> parse_lfs_pointer(std::string_view text);

}  // namespace ckpt_doctor
