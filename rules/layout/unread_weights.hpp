#pragma once

#include "engine/rule.hpp"

namespace ckpt_doctor::rules {

// A file for each weight set, and the pickles that may be weights under a name of their own.
Strings weight_files_in(const Checkpoint& checkpoint);

// Reports weights that are there, under names that the folder's own library or a named target does not look for.
void check_file_names(const Context& context, Findings& findings);

}  // namespace ckpt_doctor::rules
