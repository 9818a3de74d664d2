#pragma once

#include <string>
#include <string_view>

#include "base/text.hpp"

namespace ckpt_doctor {

std::string join_path(std::string_view folder, std::string_view name);
std::string path_below(std::string_view folder, std::string_view name);  // the same, without a leading "./"
std::string with_slash(std::string_view folder);                         // adds one unless it ends in one
std::string parent_of(std::string_view path);                            // "." for a bare name
std::string folder_in(std::string_view name);                            // the same, but "" for a bare name
std::string_view base_name(std::string_view path);
std::string top_of(std::string_view name);  // "a" for "a/b/c", and for "a"

// Whether a name taken from a file stays below its folder: relative, and without "..".
bool stays_inside(std::string_view name);

// What follows `root` in `path`: "" for the root itself, and nothing for a path outside it.
std::optional<std::string> relative_path(std::string_view root, std::string_view path);

}  // namespace ckpt_doctor
