#pragma once

#include "engine/rule.hpp"

namespace ckpt_doctor::rules {

// Compares the layers that the config of a Dense module or of a timm model gives the size of.
void check_stated_heads(const Context& context, const WeightSet& set, Findings& findings);

}  // namespace ckpt_doctor::rules
