#pragma once

#include "model/weight_file.hpp"

namespace ckpt_doctor {

// Reads a torch file as a state dict: its facts, its tensors and its defects. Throws ReadError.
void read_state_dict(WeightFile& file);

// Reads only the facts and defects, for a pickle that holds no weights. Throws ReadError.
void read_pickle_facts(WeightFile& file);

}  // namespace ckpt_doctor
