#pragma once

#include "ckpt_doctor/engine/rule.hpp"

namespace ckpt_doctor {

// Every rule, in the order in which they run.
const std::vector<Rule>& all_rules();

}  // namespace ckpt_doctor
