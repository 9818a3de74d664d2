#pragma once

#include <mutex>
#include <optional>
#include <string>

#include "base/reading.hpp"
#include "model/checkpoint.hpp"

namespace ckpt_doctor {

class TokenizerFiles;

// A folder's entries, each with its type unless that could not be found out. Throws ReadError.
using Listing = std::shared_ptr<const std::vector<FolderEntry>>;
Listing listing_of(const Source& source, const std::string& folder);

// Opens and parses the files of one checkpoint, by names relative to it. No fault of a file is thrown: each becomes a
// defect. Safe to use from several threads.
class FolderReader {
 public:
  FolderReader(const Source& source, Folder& folder, Listing own = {}, std::shared_ptr<TokenizerFiles> tokenizers = {});
  // For a look at files that stay out of every checkpoint's listing.
  FolderReader(const Source& source, std::string path);

  [[nodiscard]] const Source& source() const { return source_; }
  [[nodiscard]] Folder& folder() { return folder_; }

  // These two note a failed call among the checkpoint's defects. What is no folder has an empty listing.
  FileType type_of(const std::string& name);
  Strings list(const std::string& subfolder);
  // For a subfolder that need not belong to this checkpoint, and is reported on its own if it cannot be listed.
  std::optional<Strings> try_to_list(const std::string& subfolder);
  void list_subfolders();  // side by side, for a caller that will then ask for each
  void note_defect(const std::string& name, Defect defect);

  // A file of which nothing is read yet; it has a defect if it cannot be opened.
  WeightFile open(const std::string& name);

  WeightFile read_weights(const std::string& name);

  // Those of the files that are pickles, or whose names promise one. Only their facts and defects are read.
  std::vector<WeightFile> read_other_pickles(const Strings& names);

  Lazy<JsonFile> open_json(const std::string& name);  // which is read on first use
  Index read_index(const std::string& name);

 private:
  std::optional<WeightFile> read_other_pickle(const std::string& name);
  Strings list_or_throw(const std::string& subfolder);
  std::optional<FileType> listed_type(const std::string& name);
  FileType type_or_throw(const std::string& name);
  FileStatus open_with_care(const std::string& path, WeightFile& file);

  const Source& source_;
  Folder unkept_;
  Folder& folder_;
  std::shared_ptr<TokenizerFiles> tokenizers_;
  std::mutex mutex_;
  std::map<std::string, Listing> listings_;  // by subfolder
};

}  // namespace ckpt_doctor
