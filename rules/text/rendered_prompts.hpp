#pragma once

#include "analysis/chat/prompts.hpp"
#include "engine/rule.hpp"

namespace ckpt_doctor::rules::chat_template {

// Judges what a template renders. Returns whether it was seen to raise.
bool check_prompts(const Context& context, const Model& model, const TemplateCopy& copy, const chat::Prompts& prompts,
                   Findings& findings);

}  // namespace ckpt_doctor::rules::chat_template
