#pragma once

#include "ckpt_doctor/engine/rule.hpp"

namespace ckpt_doctor {

// The rules whose messages occur in a pasted error or log, those with the most telling match first.
std::vector<const Rule*> rules_behind(std::string_view log, const std::vector<Rule>& rules);

}  // namespace ckpt_doctor
