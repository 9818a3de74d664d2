#pragma once

#include "write/model_files.hpp"

namespace ckpt_doctor {

// The folder that a merge starts from: the base's model without its card and its other weights, and with the adapter's
// tokenizer, templates, heads and settings in place of its own.
struct MergedFolder {
  Draft draft;  // with one set of weights
  ModelFiles files;
  Strings from_adapter;  // those of the files
  Strings uncopied;      // the paths of all else in the two folders
};

MergedFolder merged_folder(const Checkpoint& base, const Checkpoint& adapter);

}  // namespace ckpt_doctor
