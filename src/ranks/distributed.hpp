#pragma once

#include "read/folder_reader.hpp"

namespace ckpt_doctor {

// Adds a weight set for the rank files in the checkpoint's folder or its own subfolders, and lists them as training
// state. A set that cannot be assembled says why in its `distribution`.
void scan_distributed(FolderReader& reader, Checkpoint& checkpoint);

// Whether a folder with this entry may have rank files in a subfolder.
bool suggests_rank_folder(std::string_view name);

}  // namespace ckpt_doctor
