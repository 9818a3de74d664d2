#pragma once

#include <optional>
#include <string>

#include "ckpt_doctor/model/checkpoint.hpp"

namespace ckpt_doctor {

// The files that count. This base is the disk as it is; --staged puts git's index in its place.
class FileTree {
 public:
  FileTree() = default;
  FileTree(const FileTree&) = delete;
  FileTree& operator=(const FileTree&) = delete;
  virtual ~FileTree() = default;

  // The names in a folder, in natural order. Throws ReadError.
  [[nodiscard]] virtual Strings list(const std::string& folder) const { return list_folder(folder); }

  // Links are not followed. Throws ReadError.
  [[nodiscard]] virtual FileType type_of(const std::string& path) const {
    return known_status(path, link_status_of).type;
  }

  // Where to read a file's content.
  [[nodiscard]] virtual std::string source_of(const std::string& path) const { return path; }

  [[nodiscard]] virtual std::optional<StagedFacts> staged_facts(const std::string& /*folder*/) const {
    return std::nullopt;
  }

  // The SHA-256 that a file is known to have: a Hugging Face cache names each large blob by it.
  [[nodiscard]] virtual std::optional<KnownDigest> digest_of(const std::string& path) const;
};

}  // namespace ckpt_doctor
