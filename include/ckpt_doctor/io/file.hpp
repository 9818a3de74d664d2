#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <string_view>

#include "ckpt_doctor/io/descriptor.hpp"
#include "ckpt_doctor/io/path.hpp"
#include "ckpt_doctor/io/signals.hpp"

namespace ckpt_doctor {

// Bytes that stay valid while any copy of this lives: a mapped range of a file, or text made in memory.
class Bytes {
 public:
  Bytes() = default;
  explicit Bytes(std::string text);
  Bytes(std::shared_ptr<const void> owner, std::string_view view) : owner_(std::move(owner)), view_(view) {}
  [[nodiscard]] std::string_view view() const { return view_; }

 private:
  std::shared_ptr<const void> owner_;
  std::string_view view_;
};

// A regular file as it was when first opened. Headers are mapped; values are read into the caller's buffer, so that
// they never add to the process's memory. Descriptors come from a small shared pool, so any number of files can be
// in use. Every member is safe to call from several threads, and throws ReadError.
class File {
 public:
  static std::shared_ptr<const File> open(const std::string& path);

  [[nodiscard]] const std::string& path() const { return path_; }
  [[nodiscard]] const FileStatus& status() const { return status_; }
  [[nodiscard]] std::uint64_t size() const { return status_.size; }

  void read(std::uint64_t offset, std::span<char> into) const;

  // Up to `count` bytes: fewer at the end of the file.
  [[nodiscard]] std::string peek(std::uint64_t offset, std::uint64_t count) const;

  // A page that the file can no longer supply reads as zeros, so call require_mappings_whole after parsing.
  [[nodiscard]] Bytes map(std::uint64_t offset, std::uint64_t count) const;
  void require_mappings_whole() const;
  [[nodiscard]] std::shared_ptr<const Descriptor> descriptor() const;

 private:
  std::string path_;
  FileStatus status_;
  mutable std::weak_ptr<const Descriptor> pooled_;
  FaultFlag fault_ = std::make_shared<std::atomic<bool>>(false);
};

using FilePtr = std::shared_ptr<const File>;

}  // namespace ckpt_doctor
