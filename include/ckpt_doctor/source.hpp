#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "ckpt_doctor/error.hpp"

namespace ckpt_doctor {

enum class FileType { absent, regular, folder, link, special, inaccessible };

struct FileStatus {
  FileType type = FileType::absent;
  std::uint64_t size = 0;
  std::int64_t modified_ns = 0;
  std::uint64_t device = 0;
  std::uint64_t inode = 0;
  unsigned mode = 0;  // permission bits
  int error = 0;      // errno, when absent or inaccessible

  [[nodiscard]] bool exists() const { return type != FileType::absent; }
  [[nodiscard]] bool is_same_file(const FileStatus& other) const {
    return exists() && other.exists() && device == other.device && inode == other.inode;
  }
  bool operator==(const FileStatus&) const = default;
};

// Bytes that stay valid while any copy of this lives: a mapped range of a file, or text made in memory.
class Bytes {
 public:
  Bytes() = default;
  explicit Bytes(std::string text);
  Bytes(std::shared_ptr<const void> owner, std::string_view view, bool is_padded = false)
      : owner_(std::move(owner)), view_(view), is_padded_(is_padded) {}

  // A vectorised parser may read this far past the end of padded bytes.
  static constexpr std::size_t padding = 64;

  [[nodiscard]] std::string_view view() const { return view_; }
  [[nodiscard]] bool is_padded() const { return is_padded_; }
  [[nodiscard]] Bytes first(std::size_t count) const { return {owner_, view_.substr(0, count), is_padded_}; }

 private:
  std::shared_ptr<const void> owner_;
  std::string_view view_;
  bool is_padded_ = false;
};

struct ReadRequest {
  std::uint64_t offset = 0;
  std::span<char> into;
};

struct ByteRange {
  std::uint64_t offset = 0;
  std::uint64_t size = 0;
};

// A regular file as it was when it was opened. Every member is called from several threads, and throws ReadError.
class File {
 public:
  File(std::string path, FileStatus status) : path_(std::move(path)), status_(status) {}
  File(const File&) = delete;
  File& operator=(const File&) = delete;
  virtual ~File() = default;

  [[nodiscard]] const std::string& path() const { return path_; }
  [[nodiscard]] const FileStatus& status() const { return status_; }
  [[nodiscard]] std::uint64_t size() const { return status_.size; }

  // Fills every buffer whole, in any order. A slow source can fetch the ranges together.
  virtual void read_ranges(std::span<const ReadRequest> requests) const = 0;
  // A padded range for a parser that reads all of it. It is a copy, unless the source can map it.
  [[nodiscard]] virtual Bytes map(std::uint64_t offset, std::uint64_t count) const { return copy(offset, count); }
  // The same for a parser that may skip most of it.
  [[nodiscard]] virtual Bytes map_to_skim(std::uint64_t offset, std::uint64_t count) const {
    return map(offset, count);
  }
  // Throws if the file has changed or failed under a mapping, which may then have read as zeros.
  virtual void require_mappings_whole() const {}

  // These four are for a source in which every read costs time and traffic.
  [[nodiscard]] virtual bool is_metered() const { return false; }
  // Reads the values of tensors, which may throw OverBudget.
  virtual void read_values(std::span<const ReadRequest> requests) const { read_ranges(requests); }
  // Says which ranges will be read next, one by one.
  virtual void prefetch(std::span<const ByteRange> /*ranges*/) const {}
  // Files with the same hash are equal. Empty when none is known.
  [[nodiscard]] virtual std::string_view content_hash() const { return {}; }

  void read(std::uint64_t offset, std::span<char> into) const;
  // Up to `count` bytes: fewer at the end of the file.
  [[nodiscard]] std::string peek(std::uint64_t offset, std::uint64_t count) const;
  // A padded copy of a range, which stays as it is whatever becomes of the file.
  [[nodiscard]] Bytes copy(std::uint64_t offset, std::uint64_t count) const;

 private:
  std::string path_;
  FileStatus status_;
};

using FilePtr = std::shared_ptr<const File>;

struct KnownDigest {
  std::string hash;              // 64 digits of SHA-256, or the 40 of a git blob's SHA-1
  std::string origin;            // "its Git LFS pointer"
  bool may_be_outdated = false;  // the file was written after the digest was taken
};

// What a commit does to a folder.
struct StagedFacts {
  std::vector<std::string> removed_weights;
  std::vector<std::string> outside_lfs;
};

struct FolderEntry {
  std::string name;
  std::optional<FileType> type{};  // of the entry itself, if the listing tells
};

// Where files come from. A check reads nothing except through one. Every member is called from several threads.
class Source {
 public:
  Source() = default;
  Source(const Source&) = delete;
  Source& operator=(const Source&) = delete;
  virtual ~Source() = default;

  // The names in a folder, with "rank_2" before "rank_10". Throws ReadError.
  [[nodiscard]] virtual std::vector<std::string> list(const std::string& folder) const = 0;
  // Follows links. A failed look-up is `inaccessible`, never `absent`.
  [[nodiscard]] virtual FileStatus status(const std::string& path) const = 0;
  // Throws ReadError.
  [[nodiscard]] virtual FilePtr open(const std::string& path) const = 0;

  // These two save calls on a slow disk.
  [[nodiscard]] virtual std::vector<FolderEntry> entries(const std::string& folder) const;
  [[nodiscard]] virtual FilePtr open_regular(const std::string& path) const { return open(path); }  // as it was listed

  // These three need no override in a source without links or a current folder.
  [[nodiscard]] virtual FileStatus link_status(const std::string& path) const { return status(path); }
  [[nodiscard]] virtual std::optional<std::string> link_target(const std::string& /*path*/) const { return {}; }
  [[nodiscard]] virtual std::string resolved(const std::string& path) const { return path; }

  // The hash that a file is known to have.
  [[nodiscard]] virtual std::optional<KnownDigest> digest_of(const std::string& /*path*/) const { return {}; }
  // Nothing, unless the source is a commit in the making.
  [[nodiscard]] virtual std::optional<StagedFacts> staged_facts(const std::string& /*folder*/) const { return {}; }
};

// This machine's file systems.
const Source& local_disk();

}  // namespace ckpt_doctor
