#pragma once

#include <string>
#include <vector>

#include "read/folder_reader.hpp"

namespace ckpt_doctor {

// Adds a weight set for the rank files in the checkpoint's folder or its own subfolders, and lists them as training
// state. A set that cannot be assembled says why in its `distribution`.
void scan_distributed(FolderReader& reader, Checkpoint& checkpoint);

// What each kind of distributed save yields.
struct Assembly {
  Distribution distribution;
  std::vector<Tensor> tensors;
  Strings trainable;                // empty unless the save says which tensors are
  std::vector<WeightFile> pickles;  // the rank files, to be judged like other training state
};

void refuse_flat_parameters(Distribution& distribution);

Assembly assemble_zero(FolderReader& reader, const std::string& subfolder);

// Nothing is assembled, and no refusal given, for a folder that holds only an optimizer.
Assembly assemble_dcp(FolderReader& reader, const std::string& subfolder);

// From the shard-0000R-model-....safetensors files of HuggingFaceStorageWriter.
Assembly assemble_rank_safetensors(const std::vector<WeightFile>& files);

}  // namespace ckpt_doctor
