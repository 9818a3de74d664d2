#pragma once

#include "engine/rule.hpp"

namespace ckpt_doctor {

// Sorts the aspects that a checkpoint has. One is checked if it has rules, and no rule left a gap in it.
Coverage coverage_of(const Context& context, const std::vector<Rule>& rules, std::vector<Unchecked> gaps);

}  // namespace ckpt_doctor
