#pragma once

#include <cstdint>
#include <mutex>
#include <string>

#include "base/executor.hpp"

namespace ckpt_doctor {

// Tells the runtime how far one long step is.
class Progress : boost::noncopyable {
 public:
  Progress(std::string step, std::uint64_t total_bytes) : step_(std::move(step)), total_(total_bytes) {}
  ~Progress() { advance(total_); }

  // From any thread.
  void advance(std::uint64_t bytes) {
    if (!runtime_.on_progress) return;
    const std::lock_guard lock(mutex);
    if (done_ < total_) runtime_.on_progress(step_, done_ += std::min(bytes, total_ - done_), total_);
  }

 private:
  const Runtime& runtime_ = RuntimeScope::current();
  std::string step_;
  std::uint64_t total_;
  std::uint64_t done_ = 0;
  static inline std::mutex mutex;  // checkpoints are examined side by side
};

}  // namespace ckpt_doctor
