#pragma once

#include "model/checkpoint.hpp"

namespace ckpt_doctor {

// The Python files that the configs of a local checkpoint name, those that these import, and the files that they open
// beside the model. The code is only read as text.
Strings code_files_of(const Checkpoint& checkpoint);

}  // namespace ckpt_doctor
