#pragma once

#include "engine/rule.hpp"

// The parts of missing-file.
namespace ckpt_doctor::rules::missing_file {

// Reports the Python files that an `auto_map` needs and the folder lacks. They are only searched, never run.
void check_own_code(const Context& context, Findings& findings);
// Whether Trainer, accelerate or DeepSpeed finds the files that it resumes from.
void check_training_state(const Context& context, Findings& findings);

}  // namespace ckpt_doctor::rules::missing_file
