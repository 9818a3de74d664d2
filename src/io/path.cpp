#include "ckpt_doctor/io/path.hpp"

#include <sys/stat.h>

#include <cerrno>
#include <filesystem>

#include "ckpt_doctor/io/error.hpp"

namespace ckpt_doctor {
namespace {

using SystemStatus = struct stat;

FileStatus translate_status(int result, const SystemStatus& found) {
  FileStatus status;
  if (result != 0) {
    status.error = errno;
    const bool is_absent = errno == ENOENT || errno == ENOTDIR || errno == ENAMETOOLONG;
    status.type = is_absent ? FileType::absent : FileType::inaccessible;
    return status;
  }
  status.type = FileType::special;
  if (S_ISREG(found.st_mode)) status.type = FileType::regular;
  if (S_ISDIR(found.st_mode)) status.type = FileType::folder;
  if (S_ISLNK(found.st_mode)) status.type = FileType::link;
#ifdef __APPLE__
  const timespec& modified = found.st_mtimespec;
#else
  const timespec& modified = found.st_mtim;
#endif
  constexpr std::int64_t most_seconds = 9'000'000'000;  // so that nanoseconds fit
  status.modified_ns =
      std::clamp<std::int64_t>(modified.tv_sec, -most_seconds, most_seconds) * 1'000'000'000 + modified.tv_nsec;
  status.size = static_cast<std::uint64_t>(found.st_size);
  status.device = found.st_dev;
  status.inode = found.st_ino;
  status.mode = found.st_mode & 0777U;
  return status;
}

}  // namespace

std::string join_path(std::string_view folder, std::string_view name) {
  if (folder.empty() || name.empty()) return std::string(folder.empty() ? name : folder);
  return with_slash(folder).append(name);
}

std::string path_below(std::string_view folder, std::string_view name) {
  return join_path(folder == "." && !name.empty() ? "" : folder, name);
}

std::string with_slash(std::string_view folder) { return std::string(folder).append(folder.ends_with('/') ? "" : "/"); }

std::string parent_of(std::string_view path) {
  const std::size_t slash = path.rfind('/');
  if (slash == std::string_view::npos) return ".";
  return std::string(path.substr(0, std::max<std::size_t>(slash, 1)));
}

std::string_view base_name(std::string_view path) { return path.substr(path.rfind('/') + 1); }

std::string resolved_path(const std::string& path) {
  std::error_code error;
  const std::filesystem::path resolved =
      std::filesystem::weakly_canonical(std::filesystem::absolute(path, error), error);
  const std::string text = error ? path : resolved.string();
  return text.size() > 1 && text.ends_with('/') ? text.substr(0, text.size() - 1) : text;
}

bool stays_inside(std::string_view name) {
  const auto parts = split(name, '/');
  return !has(name, std::string_view("\0", 1)) && std::none_of(parts.begin(), parts.end(), [](auto part) {
    return is_one_of(part, {"", ".", ".."});
  });
}

FileStatus status_of(const std::string& path) {
  SystemStatus found{};
  return translate_status(::stat(path.c_str(), &found), found);
}

FileStatus link_status_of(const std::string& path) {
  SystemStatus found{};
  return translate_status(::lstat(path.c_str(), &found), found);
}

FileStatus known_status(const std::string& path, FileStatus (*look)(const std::string&)) {
  const FileStatus status = look(path);
  // A loop of links is an answer, like a link to nothing.
  if (status.type == FileType::inaccessible && status.error != ELOOP) fail_to_read(path, status.error);
  return status;
}

FileStatus status_of_descriptor(int descriptor) {
  SystemStatus found{};
  return translate_status(::fstat(descriptor, &found), found);
}

Strings list_folder(const std::string& path) {
  Strings names;
  std::error_code error;
  for (std::filesystem::directory_iterator entry(path, error), end; !error && entry != end; entry.increment(error)) {
    names.push_back(entry->path().filename().string());
  }
  if (error) fail_to_read(path, error.value());
  std::sort(names.begin(), names.end(), natural_less);
  return names;
}

std::optional<std::string> link_target(const std::string& path) {
  std::error_code error;
  const std::filesystem::path target = std::filesystem::read_symlink(path, error);
  return error ? std::nullopt : std::optional(target.string());
}

std::uint64_t size_of_tree(const std::string& path) {
  std::uint64_t total = 0;
  std::error_code error;
  for (std::filesystem::recursive_directory_iterator entry(path, error), end; !error && entry != end;
       entry.increment(error)) {
    const FileStatus status = link_status_of(entry->path().string());
    if (status.type == FileType::regular) total += status.size;
  }
  return total;
}

}  // namespace ckpt_doctor
