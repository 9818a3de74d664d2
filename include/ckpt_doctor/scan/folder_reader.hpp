#pragma once

#include <mutex>
#include <optional>
#include <string>

#include "ckpt_doctor/model/checkpoint.hpp"
#include "ckpt_doctor/scan/file_tree.hpp"

namespace ckpt_doctor {

// Opens and parses the files of one checkpoint, by names relative to it. No fault of a file is thrown: each becomes a
// defect. Safe to use from several threads.
class FolderReader {
 public:
  FolderReader(const FileTree& tree, Checkpoint& checkpoint) : tree_(tree), checkpoint_(checkpoint) {}

  // These two note a failed call among the checkpoint's defects. What is no folder has an empty listing.
  FileType type_of(const std::string& name);
  Strings list(const std::string& subfolder);
  // For a subfolder that need not belong to this checkpoint, and is reported on its own if it cannot be listed.
  std::optional<Strings> try_to_list(const std::string& subfolder);
  void note_defect(const std::string& name, Defect defect);

  // A file of which nothing is read yet; it has a defect if it cannot be opened.
  WeightFile open(const std::string& name);

  WeightFile read_weights(const std::string& name);

  // Those of the files that are pickles, or whose names promise one. Only their facts and defects are read.
  std::vector<WeightFile> read_other_pickles(const Strings& names);

  JsonFile read_config(const std::string& name);
  JsonFile read_tokenizer(const std::string& name, std::vector<Token>& tokens);
  Index read_index(const std::string& name);

 private:
  std::optional<WeightFile> read_other_pickle(const std::string& name);
  [[nodiscard]] Strings list_or_throw(const std::string& subfolder) const;

  const FileTree& tree_;
  Checkpoint& checkpoint_;
  std::mutex mutex_;
};

}  // namespace ckpt_doctor
