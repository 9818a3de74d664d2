#pragma once

#include <functional>

#include "base/path.hpp"
#include "base/text.hpp"
#include "ckpt_doctor/source.hpp"

namespace ckpt_doctor {

// Helpers for any source. Those that read throw ReadError.

// Runs a parser that uses `File::map`. If the file changed meanwhile, that is thrown in place of the parser's verdict.
void parse_in_place(const File& file, const std::function<void()>& parse);

// For a caller that must not take a failed call for an absent file.
FileStatus known_status(const Source& source, const std::string& path);
FileStatus known_link_status(const Source& source, const std::string& path);

Strings names_of(const std::vector<FolderEntry>& entries);

std::string read_whole_file(const Source& source, const std::string& path);

// The folder itself, or the one that holds the file.
std::string folder_of(const Source& source, const std::string& path);

// The bytes of all regular files below `path`, without following links.
std::uint64_t size_of_tree(const Source& source, const std::string& path);

// The first folder on the way from `root` to `name` that is a link or a file; "" when there is none.
std::string obstacle_above(const Source& source, const std::string& root, std::string_view name);

}  // namespace ckpt_doctor
