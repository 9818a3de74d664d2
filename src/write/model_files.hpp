#pragma once

#include "model/draft.hpp"

// Which files a copy takes. A training folder also holds tokens, logs and data, so a file stays behind unless the scan
// or rules/data/model_files.json shows it to be the model's.
namespace ckpt_doctor {

// A file or subfolder of a model, by its name in the copy, and the folder in which it has that name now.
struct SourceEntry {
  std::string name;
  std::string folder;
  std::optional<FileType> type{};  // if a listing has told it
};

// What only the scan can tell. The names are relative to the checkpoint.
struct ModelFiles {
  Strings weights;  // that were read as such, so a link to one may lead anywhere
  Strings others;
  Strings components;
  Strings training_state;                          // it is left out: it would not match the repaired names
  std::optional<std::vector<SourceEntry>> chosen;  // the only candidates, if not the whole folder is the model's
};

ModelFiles model_files_of(const Draft& draft);

// Whether a loader would take the folder for a model, as opposed to one that only holds tensors or pickles.
bool holds_model(const Checkpoint& checkpoint);

enum class FileRole {
  none,
  document,  // the card or a licence
  setting,   // a config, a tokenizer's file or a template
  part,      // weights that a loader reads in addition to the others
  weights    // the model, in any format
};

// What a name says of a file in a model's folder. `folder` is that folder's own name.
FileRole role_of_name(std::string_view name, std::string_view folder = "");

// Subfolders that loaders know by name: with a part of the model, or with all of it in another format.
bool is_part_folder_name(std::string_view name);
bool is_export_folder_name(std::string_view name);

bool is_name_for_credentials(std::string_view name);

// Whether a file that links lead out of the root may be copied. A planted link must not publish a secret.
bool may_follow_link(const std::string& path, FileRole role);
[[noreturn]] void refuse_link(const std::string& path);

}  // namespace ckpt_doctor
