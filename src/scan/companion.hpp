#pragma once

#include "read/folder_reader.hpp"

namespace ckpt_doctor {

// Finds the config and tokenizer of rank files whose trainer keeps them in another folder: verl in huggingface/, and
// the user of Megatron or torchtitan above the folder of a step.
void note_companion(Checkpoint& checkpoint, FolderReader& reader);

}  // namespace ckpt_doctor
