#pragma once

#include <stdexcept>
#include <string>

namespace ckpt_doctor {

// The library could not do its job. A fault of a checkpoint is never thrown; it is a finding.
class Error : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

// A source could not hand over a file or a listing.
class ReadError : public Error {
 public:
  ReadError(std::string path, std::string cause);

  [[nodiscard]] const std::string& path() const { return path_; }
  [[nodiscard]] const std::string& cause() const { return cause_; }

 private:
  std::string path_;
  std::string cause_;
};

// A source will not fetch more values. What needed them is reported as unchecked.
class OverBudget : public Error {
 public:
  OverBudget() : Error("comparing more values would exceed the budget for downloads") {}
};

}  // namespace ckpt_doctor
