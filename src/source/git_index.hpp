#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <set>
#include <string>

#include "ckpt_doctor/source.hpp"
#include "formats/identify.hpp"
#include "source/temporary_folder.hpp"

namespace ckpt_doctor {

// What git's index holds at or below a path. Only commands that run no filter, hook or transport are used, because
// the repository's own config could name any program for those.
class GitIndex {
 public:
  struct Entry {
    std::string object;
    bool is_link = false;
    bool is_submodule = false;
    bool is_sparse = false;  // left out of the work tree, so a partial clone may lack its blob
    std::uint64_t size = 0;  // of the file in the work tree when it was staged, modulo 2^32
    std::int64_t modified_ns = 0;
    std::uint64_t blob_size = 0;
    std::optional<LfsPointer> pointer;  // known for weight files only

    [[nodiscard]] bool is_as_staged(const FileStatus& status) const;
  };

  // Throws Error when the folder is in no work tree.
  explicit GitIndex(const std::string& folder);

  // Keys are absolute paths.
  [[nodiscard]] const std::map<std::string, Entry>& entries() const { return entries_; }
  [[nodiscard]] const Entry* find(const std::string& path) const;
  [[nodiscard]] const std::string& top() const { return top_; }
  [[nodiscard]] Strings deleted_since_head() const;
  // The blobs that the upstream branch has below the path, or else the default branch of origin.
  [[nodiscard]] std::set<std::string> pushed_objects() const;

  // A file with an entry's staged content: the object of Git LFS where that is here, else a copy of the blob.
  [[nodiscard]] std::string content_of(const Entry& entry) const;

  // The key of a path as the user gave it. Its last part may be a link, and stays one.
  static std::string key_of(const std::string& path);

 private:
  [[nodiscard]] std::optional<std::string> git(const Strings& words, const std::string& input = "",
                                               const std::string& output_path = "") const;
  // The same, but it throws Error with git's words if that fails.
  [[nodiscard]] std::string required(const Strings& words, const std::string& input = "") const;
  [[nodiscard]] std::string last_complaint() const;
  void read_entries();
  void read_blobs();

  TemporaryFolder scratch_;
  std::string top_;
  std::string scope_;
  std::map<std::string, Entry> entries_;
};

// Whether a name is one of a file of weights, in any format.
bool is_weight_file_name(std::string_view name);

}  // namespace ckpt_doctor
