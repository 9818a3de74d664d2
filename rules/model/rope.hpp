#pragma once

#include "ckpt_doctor/engine/rule.hpp"

namespace ckpt_doctor::rules {

// Reports RoPE settings that stand only in `rope_parameters`, and differ from the defaults that transformers 4 would
// use.
void check_rope(const Context& context, Findings& findings);

}  // namespace ckpt_doctor::rules
