#pragma once

#include <string>
#include <vector>

#include "model/json_file.hpp"
#include "model/tensor.hpp"

namespace ckpt_doctor {

// Cuts an AdaLoRA's matrices down to the ranks that `rank_pattern` keeps, as PEFT does when it saves them. The tensors
// have their saved names. Returns why that cannot be done; empty once it is.
std::string prune_ranks(std::vector<Tensor>& tensors, const Json& rank_pattern);

}  // namespace ckpt_doctor
