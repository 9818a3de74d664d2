#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "ckpt_doctor/io/text.hpp"

namespace ckpt_doctor {

std::string join_path(std::string_view folder, std::string_view name);
std::string path_below(std::string_view folder, std::string_view name);  // the same, without a leading "./"
std::string with_slash(std::string_view folder);                         // ending in exactly one
std::string parent_of(std::string_view path);                            // "." for a bare name
std::string_view base_name(std::string_view path);

// Absolute and free of links, as far as the path exists.
std::string resolved_path(const std::string& path);

// Whether a name taken from a file stays below its folder: relative, and without "..".
bool stays_inside(std::string_view name);

enum class FileType { absent, regular, folder, link, special, inaccessible };

struct FileStatus {
  FileType type = FileType::absent;
  std::uint64_t size = 0;
  std::int64_t modified_ns = 0;
  std::uint64_t device = 0;
  std::uint64_t inode = 0;
  unsigned mode = 0;  // permission bits
  int error = 0;      // errno, when absent or inaccessible

  [[nodiscard]] bool exists() const { return type != FileType::absent; }
  [[nodiscard]] bool is_same_file(const FileStatus& other) const {
    return exists() && other.exists() && device == other.device && inode == other.inode;
  }
  bool operator==(const FileStatus&) const = default;
};

FileStatus status_of(const std::string& path);       // follows a link
FileStatus link_status_of(const std::string& path);  // does not
FileStatus status_of_descriptor(int descriptor);

// For a caller that must not take a failed call for an absent file. Throws ReadError.
FileStatus known_status(const std::string& path, FileStatus (*look)(const std::string&) = status_of);

// The names in a folder, in natural order. Throws ReadError.
Strings list_folder(const std::string& path);

std::optional<std::string> link_target(const std::string& path);

// The bytes of all regular files below `path`, without following links.
std::uint64_t size_of_tree(const std::string& path);

}  // namespace ckpt_doctor
