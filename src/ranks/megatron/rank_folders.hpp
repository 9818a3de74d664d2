#pragma once

#include "ranks/assembly.hpp"

namespace ckpt_doctor::megatron {

bool is_rank_folder(const std::string& name);

// The older `torch` format, with a folder mp_rank_TT[_PPP][_EEE] for each rank. The tensors get the numbers that they
// have in the whole model.
Assembly assemble_rank_folders(FolderReader& reader, const std::string& subfolder);

}  // namespace ckpt_doctor::megatron
