#pragma once

#include "engine/rule.hpp"

namespace ckpt_doctor::rules {

// Compares a self-contained adapter or projector with the base, or else with the models beside it.
void check_companion(const Context& context, const Model& companion, Findings& findings);

}  // namespace ckpt_doctor::rules
