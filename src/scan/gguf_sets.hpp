#pragma once

#include "read/folder_reader.hpp"

namespace ckpt_doctor {

// Reads GGUF files, and groups the parts of each split model into one set.
std::vector<WeightSet> read_gguf_sets(const Strings& names, FolderReader& reader);

// Reads the checkpoint's lone file with the other parts of its model, or with the models that it is for.
void read_lone_gguf(FolderReader& reader, Checkpoint& checkpoint);

}  // namespace ckpt_doctor
