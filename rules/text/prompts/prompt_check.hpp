#pragma once

#include "analysis/chat/prompts.hpp"
#include "engine/rule.hpp"

namespace ckpt_doctor::rules::chat_template {

using chat::Conversation;
using chat::turns;

// One template with its prompts, and the means to report on them.
struct PromptCheck {
  const Context& context;
  const Model& model;
  const TemplateCopy& copy;
  const chat::Prompts& prompts;
  Findings& findings;

  // Judges what the template renders. Returns whether it was seen to raise, or is not meant for our conversations.
  [[nodiscard]] bool run() const;

  // `fault` follows the template's name.
  Finding& add(Severity severity, std::string_view fault) const;  // NOLINT(modernize-use-nodiscard)
  [[nodiscard]] std::string line_at(std::size_t offset) const;
  // Adds the part of a prompt around `place`, and the line that printed it.
  void show(Finding& finding, Conversation conversation, const jinja::Rendering& rendering, std::size_t place) const;
  // A warning that shows a part of that conversation's prompt.
  void warn(std::string_view fault, Conversation conversation, std::string_view part) const;

  // Those that this template will be given.
  [[nodiscard]] std::vector<Conversation> conversations() const;
  [[nodiscard]] bool must_take_plain_form() const;
};

// The first two return whether they have reported a fault.
bool check_raising(const PromptCheck& check);
bool check_messages(const PromptCheck& check);
void check_generation_prompt(const PromptCheck& check);
void check_printed_values(const PromptCheck& check);

// A template for speech or for translation refuses a chat for what its messages hold, and a mistyped one for its roles.
bool refuses_the_content(const PromptCheck& check, Conversation conversation);

}  // namespace ckpt_doctor::rules::chat_template
