#pragma once

#include "formats/torch/pickle_value.hpp"
#include "ranks/layouts.hpp"

namespace ckpt_doctor::megatron {

// The attributes of a pickled `args`, two levels deep. An enum or a dtype is its name. Null if there are none. Throws
// FormatError past a limit.
std::shared_ptr<const Json> arguments_in(pickle::Value args);

// Gives the assembly of a torch_dist save its arguments, from wherever its version or its framework keeps them.
void find_arguments(FolderReader& reader, const StoredObjects& objects, Assembly& assembly);

}  // namespace ckpt_doctor::megatron
