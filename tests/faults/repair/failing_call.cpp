#include "faults/repair/failing_call.hpp"

#include <sys/stat.h>
#include <sys/types.h>

#include <cerrno>

#include "base/text.hpp"
#include "source/local_disk.hpp"

namespace ckpt_doctor::testing {
namespace {

// Never destroyed, because descriptors are still closed as the program ends.
std::vector<FailingCall*>& failing_calls() {
  static auto* calls = new std::vector<FailingCall*>();
  return *calls;
}

}  // namespace

FailingCall::FailingCall(std::string call, int error, std::string part, int successes)
    : call_(std::move(call)), part_(std::move(part)), error_(error), successes_(successes) {
  failing_calls().push_back(this);
}

FailingCall::~FailingCall() { std::erase(failing_calls(), this); }

bool FailingCall::strikes(const std::string& call, int descriptor) {
  return !failing_calls().empty() &&
         strikes(call, link_target_of("/proc/self/fd/" + std::to_string(descriptor)).value_or(""));
}

bool FailingCall::strikes(const std::string& call, const std::string& path) {
  for (FailingCall* failing : failing_calls()) {
    if (failing->call_ != call || !has(path, failing->part_) || --failing->successes_ >= 0) continue;
    errno = failing->error_;
    return true;
  }
  return false;
}

}  // namespace ckpt_doctor::testing

// NOLINTBEGIN(bugprone-reserved-identifier,readability-identifier-naming): the linker's names
extern "C" {

using ckpt_doctor::testing::FailingCall;

int __real_close(int);
ssize_t __real_copy_file_range(int, off_t*, int, off_t*, size_t, unsigned);
int __real_flock(int, int);
int __real_fsync(int);
int __real_fstat64(int, struct stat*);
int __real_lstat64(const char*, struct stat*);
int __real_stat64(const char*, struct stat*);
int __real_linkat(int, const char*, int, const char*, int);
ssize_t __real_pread64(int, void*, size_t, off_t);
int __real_renameat2(int, const char*, int, const char*, unsigned);

// As in the kernel, the descriptor is gone even when this fails.
int __wrap_close(int file) {
  const bool fails = FailingCall::strikes("close", file);
  const int result = __real_close(file);
  return fails ? -1 : result;
}

ssize_t __wrap_copy_file_range(int from, off_t* from_offset, int to, off_t* to_offset, size_t size, unsigned flags) {
  if (FailingCall::strikes("copy_file_range", to)) return -1;
  return __real_copy_file_range(from, from_offset, to, to_offset, size, flags);
}

int __wrap_flock(int file, int how) { return FailingCall::strikes("flock", file) ? -1 : __real_flock(file, how); }

int __wrap_fsync(int file) { return FailingCall::strikes("fsync", file) ? -1 : __real_fsync(file); }

int __wrap_fstat64(int file, struct stat* status) {
  return FailingCall::strikes("fstat", file) ? -1 : __real_fstat64(file, status);
}
int __wrap_lstat64(const char* path, struct stat* status) {
  return FailingCall::strikes("lstat", path) ? -1 : __real_lstat64(path, status);
}
int __wrap_stat64(const char* path, struct stat* status) {
  return FailingCall::strikes("stat", path) ? -1 : __real_stat64(path, status);
}

int __wrap_linkat(int from_folder, const char* from, int to_folder, const char* to, int flags) {
  return FailingCall::strikes("linkat", to_folder) ? -1 : __real_linkat(from_folder, from, to_folder, to, flags);
}

ssize_t __wrap_pread64(int file, void* into, size_t size, off_t offset) {
  return FailingCall::strikes("pread", file) ? -1 : __real_pread64(file, into, size, offset);
}

int __wrap_renameat2(int from_folder, const char* from, int to_folder, const char* to, unsigned flags) {
  return FailingCall::strikes("renameat2", to_folder) ? -1 : __real_renameat2(from_folder, from, to_folder, to, flags);
}
}
// NOLINTEND(bugprone-reserved-identifier,readability-identifier-naming)
