#pragma once

#include "read/folder_reader.hpp"

namespace ckpt_doctor {

// Finds the config and tokenizer of rank files whose trainer keeps them in another folder: verl in huggingface/, and
// the user of Megatron or torchtitan above the folder of a step.
void note_companion(Checkpoint& checkpoint, FolderReader& reader);

// Whether a folder is one of Megatron's ranks, or holds only the settings of verl's.
bool is_part_of_save(const Checkpoint& checkpoint, const Source& source);

}  // namespace ckpt_doctor
