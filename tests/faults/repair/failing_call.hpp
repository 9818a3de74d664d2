#pragma once

#include <string>

namespace ckpt_doctor::testing {

// While one lives, a system call fails with an errno, so that the real Disk and File meet what no test machine does.
// The linker routes these calls through failing_call.cpp: close, copy_file_range, flock, fstat, fsync, linkat,
// lstat, pread, renameat2 and stat.
class FailingCall {
 public:
  // A call fails only if its file's path contains `part`, and only after `successes` such calls.
  FailingCall(std::string call, int error, std::string part = "", int successes = 0);
  ~FailingCall();
  FailingCall(const FailingCall&) = delete;
  FailingCall& operator=(const FailingCall&) = delete;

  [[nodiscard]] bool has_failed() const { return successes_ < 0; }

  // Sets errno if so.
  static bool strikes(const std::string& call, int descriptor);
  static bool strikes(const std::string& call, const std::string& path);

 private:
  std::string call_;
  std::string part_;
  int error_;
  int successes_;
};

}  // namespace ckpt_doctor::testing
