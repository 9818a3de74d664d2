#pragma once

#include "read/folder_reader.hpp"

namespace ckpt_doctor {

// Fills in Folder::shard_series, for a folder in which no library finds weights.
void note_numbered_shards(Checkpoint& checkpoint, FolderReader& reader);

}  // namespace ckpt_doctor
