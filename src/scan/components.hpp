#pragma once

#include "read/folder_reader.hpp"

namespace ckpt_doctor {

// A diffusers pipeline and a sentence-transformers model both keep their parts in subfolders.
void note_components(Checkpoint& checkpoint, FolderReader& reader);

}  // namespace ckpt_doctor
