#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "ckpt_doctor/engine/rule.hpp"

namespace ckpt_doctor {

std::string rule_page(const Rule& rule);
std::string rule_list(const std::vector<Rule>& rules);

// The manual's rule reference: docs/rules.md and man/ckpt-doctor-rules.7.
std::string rule_reference_as_markdown(const std::vector<Rule>& rules);
std::string rule_reference_as_man(const std::vector<Rule>& rules);

}  // namespace ckpt_doctor
