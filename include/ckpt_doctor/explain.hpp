#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace ckpt_doctor {

// The rules' documentation. A function that takes a rule's name throws Error for an unknown one.

std::vector<std::string> rule_names();
std::string rule_list();
std::string rule_page(const std::string& name, bool lists_messages = true);

// The manual's rule reference: docs/reference/rules.md and man/ckpt-doctor-rules.7.
std::string rule_reference_as_markdown();
std::string rule_reference_as_man();

// The rules whose messages occur in a pasted error or log, those with the most telling match first.
std::vector<std::string> rules_behind(std::string_view log);

std::string explanation_as_json(const std::vector<std::string>& rules, std::string_view text);

}  // namespace ckpt_doctor
