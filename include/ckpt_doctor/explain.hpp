#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "ckpt_doctor/report.hpp"

namespace ckpt_doctor {

// The rules' documentation. A function that takes a rule's name throws Error for an unknown one.

std::vector<std::string> rule_names();
std::string rule_list();
std::string rule_page(const std::string& name, const TextStyle& style = {});

// The manual's rule reference: docs/reference/rules.md and man/ckpt-doctor-rules.7.
std::string rule_reference_as_markdown();
std::string rule_reference_as_man();

struct Explanation {
  std::vector<std::string> rules;  // the likeliest first; none if the error is not known
  std::string text;
};

// The likeliest cause of a pasted error or log, its cure, and the command that confirms it.
Explanation explain_error(std::string_view log, const TextStyle& style = {});

std::string explanation_as_json(const std::vector<std::string>& rules, std::string_view text);

}  // namespace ckpt_doctor
