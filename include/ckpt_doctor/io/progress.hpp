#pragma once

#include <atomic>
#include <chrono>
#include <cstdint>
#include <mutex>
#include <string>

namespace ckpt_doctor {

// A line on standard error that follows long work. It shows only on a terminal, and only after half a second.
class Progress {
 public:
  Progress(std::string label, std::uint64_t total_bytes);
  ~Progress();
  Progress(const Progress&) = delete;
  Progress& operator=(const Progress&) = delete;

  void advance(std::uint64_t bytes);  // from any thread

 private:
  std::string label_;
  std::uint64_t total_;
  std::atomic<std::uint64_t> done_{0};
  std::mutex mutex_;
  std::chrono::steady_clock::time_point next_drawing_;
  bool is_drawn_ = false;
};

}  // namespace ckpt_doctor
