#pragma once

#include "analysis/loaders/chat_templates.hpp"
#include "engine/rule.hpp"

namespace ckpt_doctor::rules::chat_template {

// Reports readers that would get different templates, or none.
void check_copies(const Context& context, const std::vector<TemplateCopy>& copies, Findings& findings);

}  // namespace ckpt_doctor::rules::chat_template
