#pragma once

#include <fmt/core.h>

#include <stdexcept>
#include <string>
#include <utility>

#include "ckpt_doctor/error.hpp"

namespace ckpt_doctor {

// Ctrl-C or SIGTERM stopped a repair at a safe point.
class Interrupted : public Error {
 public:
  Interrupted() : Error("interrupted; nothing was changed") {}
};

// Bytes that are not what their format demands. Whoever knows the file's name adds it.
class FormatError : public std::runtime_error {
 public:
  enum class Kind { malformed, truncated, over_limit };
  FormatError(Kind kind, const std::string& message) : std::runtime_error(message), kind_(kind) {}
  [[nodiscard]] Kind kind() const { return kind_; }

 private:
  Kind kind_;
};

// Damage that shows only when values are read. It is reported as a finding, not as a failure of the tool.
class DataFault : public std::runtime_error {
 public:
  enum class Kind { unreadable, broken_compression, wrong_checksum, overflow, unequal_replicas };

  DataFault(Kind kind, std::string path, const std::string& message)
      : std::runtime_error(message), kind_(kind), path_(std::move(path)) {}
  [[nodiscard]] Kind kind() const { return kind_; }
  [[nodiscard]] const std::string& path() const { return path_; }

 private:
  Kind kind_;
  std::string path_;
};

template <typename... Args>
[[noreturn]] void fail(fmt::format_string<Args...> text, Args&&... args) {
  throw Error(fmt::format(text, std::forward<Args>(args)...));
}

template <typename... Args>
[[noreturn]] void malformed(fmt::format_string<Args...> text, Args&&... args) {
  throw FormatError(FormatError::Kind::malformed, fmt::format(text, std::forward<Args>(args)...));
}

template <typename... Args>
[[noreturn]] void truncated(fmt::format_string<Args...> text, Args&&... args) {
  throw FormatError(FormatError::Kind::truncated, fmt::format(text, std::forward<Args>(args)...));
}

// The system's words for an errno value.
std::string system_message(int error_number);

// Throws ReadError; or a plain Error when this process ran out of descriptors or memory, which says nothing of the
// file.
[[noreturn]] void fail_to_read(const std::string& path, int error_number);

}  // namespace ckpt_doctor
