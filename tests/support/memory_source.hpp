#pragma once

#include <atomic>
#include <cerrno>
#include <map>
#include <set>

#include "base/path.hpp"
#include "ckpt_doctor/source.hpp"

namespace ckpt_doctor::testing {

// Files in memory, by path. It counts what is read of each.
class MemorySource final : public Source {
 public:
  std::map<std::string, std::string> hashes;  // recorded ones, by path

  void put(const std::string& folder, const std::map<std::string, std::string>& files) {
    for (const auto& [name, bytes] : files)
      files_[join_path(folder, name)] = std::make_shared<Content>(join_path(folder, name), bytes);
  }

  [[nodiscard]] std::uint64_t bytes_read(const std::string& path) const { return files_.at(path)->bytes_read; }

  [[nodiscard]] Strings list(const std::string& folder) const override {
    std::set<std::string> names;
    for (const auto& [path, file] : files_) {
      if (path.starts_with(folder + "/"))
        names.emplace(split(std::string_view(path).substr(folder.size() + 1), '/')[0]);
    }
    Strings sorted(names.begin(), names.end());
    std::sort(sorted.begin(), sorted.end(), natural_less);
    return sorted;
  }

  [[nodiscard]] FileStatus status(const std::string& path) const override {
    if (files_.contains(path)) return files_.at(path)->status();
    return list(path).empty() ? FileStatus{.error = ENOENT} : FileStatus{FileType::folder};
  }

  [[nodiscard]] std::optional<KnownDigest> digest_of(const std::string& path) const override {
    return hashes.contains(path) ? std::optional(KnownDigest{hashes.at(path), "the test"}) : std::nullopt;
  }

  [[nodiscard]] FilePtr open(const std::string& path) const override {
    if (!files_.contains(path)) throw ReadError(path, "it is not a regular file");
    return files_.at(path);
  }

 private:
  struct Content final : File {
    Content(const std::string& path, std::string text)
        : File(path, {FileType::regular, text.size()}), bytes(std::move(text)) {}

    void read_ranges(std::span<const ReadRequest> requests) const override {
      for (const auto& [offset, into] : requests) {
        if (offset + into.size() > bytes.size()) throw ReadError(path(), "it ends early");
        bytes_read += bytes.copy(into.data(), into.size(), offset);
      }
    }

    std::string bytes;
    mutable std::atomic<std::uint64_t> bytes_read{0};
  };

  std::map<std::string, std::shared_ptr<Content>> files_;
};

}  // namespace ckpt_doctor::testing
