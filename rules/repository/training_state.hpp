#pragma once

#include "engine/rule.hpp"

namespace ckpt_doctor::rules {

// Whether Trainer, accelerate or DeepSpeed finds the files that it resumes from.
void check_training_state(const Context& context, Findings& findings);

}  // namespace ckpt_doctor::rules
