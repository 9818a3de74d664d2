#pragma once

#include "ranks/assembly.hpp"

namespace ckpt_doctor::verl {

// For a LoRA run, gives the assembly the adapter_config.json that verl does not write, or refuses if alpha is unknown.
void describe_adapter(FolderReader& reader, Assembly& assembly);

}  // namespace ckpt_doctor::verl
