#pragma once

#include "ckpt_doctor/explain.hpp"
#include "engine/rule.hpp"

namespace ckpt_doctor {

// Every rule, in the order in which they run.
const std::vector<Rule>& all_rules();

// Throws Error for an unknown name, with the nearest spelling.
const Rule& rule_named(const std::string& name);

// The name of the rule that declares a concern.
std::string rule_for(Concern concern);

}  // namespace ckpt_doctor
