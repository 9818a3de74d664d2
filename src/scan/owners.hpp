#pragma once

#include "read/folder_reader.hpp"

namespace ckpt_doctor {

// Finds out whether the folder's weights are another library's, by the rows of rules/data/libraries.json. A file beside
// them is never enough: the weights themselves must show it.
void note_owner(Checkpoint& checkpoint, FolderReader& reader);

}  // namespace ckpt_doctor
