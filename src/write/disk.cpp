#include "write/disk.hpp"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#ifdef __linux__
#include <sys/xattr.h>
#endif

#include <array>
#include <cerrno>
#include <cstdio>

#include "base/error.hpp"
#include "source/local_disk.hpp"
#include "source/local_file.hpp"

// The released program is built for a glibc that lacks these two wrappers, and runs on kernels that have the calls.
#if defined(__GLIBC__) && __GLIBC__ == 2 && __GLIBC_MINOR__ < 27 && (defined(__x86_64__) || defined(__aarch64__))
#include <unistd.h>
#ifdef __x86_64__
#define copy_file_range(...) syscall(326, __VA_ARGS__)
#define renameat2(...) syscall(316, __VA_ARGS__)
#else
#define copy_file_range(...) syscall(285, __VA_ARGS__)
#define renameat2(...) syscall(276, __VA_ARGS__)
#endif
#define RENAME_NOREPLACE 1
#endif

namespace ckpt_doctor {
namespace {

[[noreturn]] void fail_to(std::string_view action, const std::string& path) {
  const int error = errno;
  fail("cannot {} {}: {}", action, path, system_message(error));
}

bool is_unsupported(int error) { return error == EINVAL || error == ENOSYS || error == ENOTSUP; }
bool lacks_renaming(int error) { return is_unsupported(error) || error == EPERM || error == EXDEV; }

// Only root may give a file away, and file systems without owners or modes refuse everyone, which is no loss there.
void grant(const Descriptor& descriptor, const Access& access) {
  const int number = descriptor.number();
  bool keeps_rights =
      ::fchown(number, access.owner, access.group) == 0 || ::fchown(number, static_cast<uid_t>(-1), access.group) == 0;
  if (!access.mode) return;
#ifdef __linux__
  if (keeps_rights && !access.acl.empty())
    keeps_rights = ::fsetxattr(number, acl_attribute, access.acl.data(), access.acl.size(), 0) == 0;
#endif
  // Otherwise the group's bits would be for other people, so they get what everyone has.
  const unsigned mode = *access.mode;
  ::fchmod(number, static_cast<mode_t>(keeps_rights ? mode : (mode & ~070U) | (mode & 07U) << 3U));
}

class SystemFile final : public OutputFile {
 public:
  SystemFile(std::string path, Descriptor descriptor) : path_(std::move(path)), descriptor_(std::move(descriptor)) {}

  void write(std::uint64_t offset, std::span<const char> bytes) override {
    while (!bytes.empty()) {
      const ssize_t count = ::pwrite(descriptor_.number(), bytes.data(), bytes.size(), static_cast<off_t>(offset));
      if (count < 0 && errno == EINTR) continue;
      if (count <= 0) fail_to("write", path_);
      bytes = bytes.subspan(static_cast<std::size_t>(count));
      offset += static_cast<std::uint64_t>(count);
    }
  }

#ifdef __linux__
  // Any failure leads to ordinary reads and writes, which say more exactly what is wrong.
  std::uint64_t copy(std::uint64_t offset, const File& source, std::uint64_t source_offset,
                     std::uint64_t size) override {
    const auto* local = dynamic_cast<const LocalFile*>(&source);
    if (local == nullptr) return 0;
    const auto input = local->descriptor();
    auto from = static_cast<off_t>(source_offset);
    auto to = static_cast<off_t>(offset);
    while (size > 0) {
      const ssize_t count = ::copy_file_range(input->number(), &from, descriptor_.number(), &to, size, 0);
      if (count <= 0) break;
      size -= static_cast<std::uint64_t>(count);
    }
    return static_cast<std::uint64_t>(to) - offset;
  }

  void start_flush(std::uint64_t offset, std::uint64_t size) override {
    ::sync_file_range(descriptor_.number(), static_cast<off_t>(offset), static_cast<off_t>(size),
                      SYNC_FILE_RANGE_WRITE);
  }
#else
  std::uint64_t copy(std::uint64_t /*offset*/, const File& /*source*/, std::uint64_t /*from*/,
                     std::uint64_t /*size*/) override {
    return 0;
  }
  void start_flush(std::uint64_t /*offset*/, std::uint64_t /*size*/) override {}
#endif

  void sync_and_close() override {
#ifdef F_FULLFSYNC
    ::fcntl(descriptor_.number(), F_FULLFSYNC);  // on macOS, fsync stops at the drive's cache
#endif
    if (::fsync(descriptor_.number()) != 0) fail_to("sync", path_);
    // Network file systems report a full quota as late as this.
    if (::close(descriptor_.release()) != 0) fail_to("finish writing", path_);
  }

 private:
  std::string path_;
  Descriptor descriptor_;
};

}  // namespace

std::unique_ptr<OutputFile> Disk::create(const std::string& path, const std::optional<Access>& access) {
  // Nobody else can open it before it has its group.
  const mode_t first_mode = access && access->mode ? 0600 : 0666;
  Descriptor descriptor(::open(path.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, first_mode));
  if (!descriptor.is_open()) fail_to("create", path);
  if (access) grant(descriptor, *access);
  return std::make_unique<SystemFile>(path, std::move(descriptor));
}

bool Disk::make_folder(const std::string& path) {
  if (::mkdir(path.c_str(), 0777) == 0) return true;
  if (errno != EEXIST) fail_to("create", path);
  return false;
}

void Disk::move(const std::string& from, const std::string& to) {
  const FileStatus target = link_status_of(to);
  // The new name must be on the disk before the old one goes, or a power cut could leave neither.
  const auto drop_old_name = [&] {
    sync_folder(parent_of(to));
    remove(from);
  };
  // A move by hard link was stopped between its two steps.
  if (target.is_same_file(link_status_of(from))) return drop_old_name();
  if (target.exists()) fail("cannot move {} to {}: a file is in the way", from, to);
  if (rename_without_replacing(from, to)) return;
  if (hard_link(from, to)) return drop_old_name();
  if (::rename(from.c_str(), to.c_str()) == 0) return;
  if (lacks_renaming(errno)) throw CannotMove(fmt::format("cannot move {}: {}", from, system_message(errno)));
  fail_to("move", from);
}

bool Disk::rename_without_replacing([[maybe_unused]] const std::string& from, [[maybe_unused]] const std::string& to) {
#ifdef RENAME_NOREPLACE
  if (::renameat2(AT_FDCWD, from.c_str(), AT_FDCWD, to.c_str(), RENAME_NOREPLACE) == 0) return true;
  if (!lacks_renaming(errno)) fail_to("move", from);
#endif
  return false;
}

bool Disk::hard_link(const std::string& from, const std::string& to) {
  if (::linkat(AT_FDCWD, from.c_str(), AT_FDCWD, to.c_str(), 0) == 0) return true;
  if (!lacks_renaming(errno) && errno != EMLINK) fail_to("move", from);
  return false;
}

void Disk::remove(const std::string& path) {
  const bool is_folder = link_status_of(path).type == FileType::folder;
  if ((is_folder ? ::rmdir(path.c_str()) : ::unlink(path.c_str())) != 0 && errno != ENOENT) fail_to("delete", path);
}

void Disk::sync_folder(const std::string& path) {
  const Descriptor folder(::open(path.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC));
  if (!folder.is_open() || (::fsync(folder.number()) != 0 && !is_unsupported(errno))) fail_to("sync", path);
}

void Disk::set_modified(const std::string& path, std::int64_t modified_ns) {
  const std::array<timespec, 2> times{{{0, UTIME_OMIT}, {modified_ns / 1'000'000'000, modified_ns % 1'000'000'000}}};
  ::utimensat(AT_FDCWD, path.c_str(), times.data(), 0);
}

std::optional<std::uint64_t> Disk::free_space(const std::string& path) {
  struct statvfs space {};
  // Some FUSE file systems report no size at all.
  if (::statvfs(path.c_str(), &space) != 0 || space.f_blocks == 0) return std::nullopt;
  return std::uint64_t{space.f_bavail} * space.f_frsize;
}

Disk::Locking Disk::lock(const std::string& folder, Descriptor& holder) {
  holder = Descriptor(::open(folder.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC));
  if (!holder.is_open()) fail_to("open", folder);
  if (::flock(holder.number(), LOCK_EX | LOCK_NB) == 0) return Locking::held;
  return errno == EWOULDBLOCK ? Locking::busy : Locking::unsupported;
}

bool Disk::make_folder_with(const std::string& path, std::optional<Access> access) {
  if (!make_folder(path)) return false;
  if (!access) return true;
  if (access->mode) *access->mode |= 0700U;
  grant(Descriptor(::open(path.c_str(), O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC)), *access);
  return true;
}

bool Disk::make_subfolder(const std::string& path) { return make_folder_with(path, access_of(parent_of(path) + "/.")); }

void Disk::write_small_file(const std::string& path, std::string_view bytes) {
  auto access = access_of(parent_of(path));
  if (access) access = {access->owner, access->group, access->mode.value_or(0) & 0644U};
  const auto file = create(path, access);
  file->write(0, bytes);
  file->sync_and_close();
}

void Disk::remove_tree(const std::string& path) {
  const FileStatus status = link_status_of(path);
  if (status.type == FileType::folder) {
    for (const std::string& name : list_folder(path)) remove_tree(join_path(path, name));
  }
  if (status.exists()) remove(path);
}

Disk& disk_of(const Runtime& runtime) {
  static Disk real;
  return runtime.disk != nullptr ? *runtime.disk : real;
}

}  // namespace ckpt_doctor
