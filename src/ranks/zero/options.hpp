#pragma once

#include <string>

#include "formats/torch/pickle_value.hpp"

namespace ckpt_doctor::zero {

// The first entry of an optimizer's file that is set, and that rules/data/deepspeed.json does not list; "" when there
// is none. A later DeepSpeed may use it to move or pad values.
std::string unknown_option(pickle::Value optimizer_file);

}  // namespace ckpt_doctor::zero
