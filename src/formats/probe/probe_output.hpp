#pragma once

#include <functional>

#include "model/trial.hpp"

namespace ckpt_doctor {

// Reads what the probe prints: lines of JSON with a `step`, and then one with the `result`. Other lines are skipped,
// since a Python may print something as it starts.
class ProbeOutput {
 public:
  using OnProgress = std::function<void(std::string_view step, std::uint64_t done, std::uint64_t total)>;
  explicit ProbeOutput(OnProgress on_progress = {}) : on_progress_(std::move(on_progress)) {}

  // Throws FormatError past a limit, and for a result that is not as the probe writes it.
  void add(std::string_view bytes);
  [[nodiscard]] const std::optional<Trial>& result() const { return result_; }

 private:
  void take_message(std::string line);

  OnProgress on_progress_;
  std::string line_;
  std::uint64_t size_ = 0;
  std::optional<Trial> result_;
};

}  // namespace ckpt_doctor
