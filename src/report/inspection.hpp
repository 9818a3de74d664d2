#pragma once

#include <string>
#include <vector>

#include "model/checkpoint.hpp"

namespace ckpt_doctor {

// What checkpoints hold, without judging it: files, tensors, aliases, and what each loader would read.
std::string inspection_as_text(const std::vector<Checkpoint>& checkpoints);
std::string inspection_as_json(const std::vector<Checkpoint>& checkpoints);

}  // namespace ckpt_doctor
