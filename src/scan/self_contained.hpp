#pragma once

#include "read/folder_reader.hpp"

namespace ckpt_doctor {

// Reads those of the files that have the name of a self-contained format, and groups them into sets.
std::vector<WeightSet> read_self_contained(const Strings& names, FolderReader& reader);

// If the checkpoint's lone file has such a format, reads it with the other parts of its model, and for a companion
// also the models that it may be for.
bool read_lone_self_contained(FolderReader& reader, Checkpoint& checkpoint);

}  // namespace ckpt_doctor
