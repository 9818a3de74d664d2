#include "source/local_disk.hpp"

#include <dirent.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <filesystem>

#include "base/error.hpp"
#include "base/reading.hpp"
#include "source/local_file.hpp"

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

// Some file systems do not tell.
std::optional<FileType> listed_type(const dirent& entry) {
  if (entry.d_type == DT_REG) return FileType::regular;
  if (entry.d_type == DT_DIR) return FileType::folder;
  return entry.d_type == DT_LNK ? std::optional(FileType::link) : std::nullopt;
}

}  // namespace

std::string resolved_path(const std::string& path) {
  std::error_code error;
  const std::filesystem::path resolved =
      std::filesystem::weakly_canonical(std::filesystem::absolute(path, error), error);
  const std::string text = error ? path : resolved.string();
  return text.size() > 1 && text.ends_with('/') ? text.substr(0, text.size() - 1) : text;
}

FileStatus status_of(const std::string& path) {
  SystemStatus found{};
  return translate_status(::stat(path.c_str(), &found), found);
}

FileStatus link_status_of(const std::string& path) {
  SystemStatus found{};
  return translate_status(::lstat(path.c_str(), &found), found);
}

FileStatus status_of_descriptor(int descriptor) {
  SystemStatus found{};
  return translate_status(::fstat(descriptor, &found), found);
}

std::vector<FolderEntry> LocalDisk::entries(const std::string& folder) const {
  const std::unique_ptr<DIR, int (*)(DIR*)> stream(::opendir(folder.c_str()), ::closedir);
  if (!stream) fail_to_read(folder, errno);
  std::vector<FolderEntry> found;
  while (true) {
    errno = 0;
    const dirent* entry = ::readdir(stream.get());
    if (entry == nullptr) break;
    const std::string_view name = static_cast<const char*>(entry->d_name);
    if (name != "." && name != "..") found.push_back({std::string(name), listed_type(*entry)});
  }
  if (errno != 0) fail_to_read(folder, errno);
  std::ranges::sort(found, natural_less, &FolderEntry::name);
  return found;
}

Strings list_folder(const std::string& path) { return names_of(local_disk().entries(path)); }

std::optional<std::string> link_target_of(const std::string& path) {
  std::error_code error;
  const std::filesystem::path target = std::filesystem::read_symlink(path, error);
  return error ? std::nullopt : std::optional(target.string());
}

bool is_writable(const std::string& folder) { return ::access(folder.c_str(), W_OK) == 0; }

FilePtr LocalDisk::open(const std::string& path) const {
  // Opening a device can have effects.
  const FileStatus status = status_of(path);
  if (status.error != 0) fail_to_read(path, status.error);
  if (status.type != FileType::regular) throw ReadError(path, "it is not a regular file");
  return LocalFile::open(path);
}

FilePtr LocalDisk::open_regular(const std::string& path) const { return LocalFile::open(path); }

const Source& local_disk() {
  static const LocalDisk disk;
  return disk;
}

}  // namespace ckpt_doctor
