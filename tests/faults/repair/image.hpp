#pragma once

#include <cstdint>
#include <map>
#include <string>

namespace ckpt_doctor::testing {

struct ImageEntry {
  bool is_folder = false;
  std::string bytes{};
  std::int64_t modified_ns = 0;
  std::uint64_t identity = 0;  // the same for hard links to one file
};

// All that is below a folder, the store included, by relative path. The folder itself is "".
using Image = std::map<std::string, ImageEntry>;

Image image_of(const std::string& folder);

// Replaces the folder.
void restore(const Image& image, const std::string& folder);

// The names and sizes, which tell one state of a repair from another.
std::string outline(const Image& image);

}  // namespace ckpt_doctor::testing
