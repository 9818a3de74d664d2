#include "rules/text/prompts/prompt_check.hpp"

#include "analysis/context/language_model.hpp"
#include "formats/json/json.hpp"

namespace ckpt_doctor::rules::chat_template {
namespace {

// An embedder or a reranker has roles of its own, and writes no answer.
bool is_for_chats(const PromptCheck& check) {
  const Checkpoint& checkpoint = check.context.checkpoint;
  return check.model.own_files != nullptr || generates_text(check.context) ||
         (!checkpoint.json_files.contains(module_list_name) &&
          (!type_traits(check.context) || json::find(checkpoint.config(), "/architectures/0") == nullptr));
}

// Why our conversations say nothing of this template; empty if they do.
std::string other_purpose(const PromptCheck& check) {
  const jinja::Rendering& answered = check.prompts.of(Conversation::answered);
  if (!is_for_chats(check) && (answered.failure || !has(answered.text, turns[1]))) return " is not meant for chats";
  if (check.prompts.parsed.root.mentions("additional_special_tokens"))
    return " uses additional_special_tokens, which only transformers 4 passes";
  const auto& failure = check.prompts.of(Conversation::question).failure;
  return failure && answered.failure && refuses_the_content(check, Conversation::question)
             ? " refuses our conversations: " + failure->message
             : "";
}

}  // namespace

bool PromptCheck::run() const {
  if (prompts.all.empty()) return false;
  if (const std::string why = other_purpose(*this); !why.empty()) {
    findings.unchecked(Aspect::chat_template, copy.label() + why);
    return true;  // nor does its source say more
  }
  const bool raises = check_raising(*this);
  if (raises && prompts.text_of(Conversation::question) == nullptr) return true;
  if (!check_messages(*this) && is_for_chats(*this) && !prompts.quotes_the_chat()) check_generation_prompt(*this);
  check_printed_values(*this);
  return raises;
}

// A copy that the loader skips can only trouble other readers, and llama.cpp's Jinja is more lenient in places.
Finding& PromptCheck::add(Severity severity, std::string_view fault) const {
  const bool is_certain = copy.is_read && model.jinja == JinjaEngine::transformers;
  return findings.add(is_certain ? severity : std::min(severity, Severity::warning), copy.file, "{} {}", copy.label(),
                      fault);
}

std::string PromptCheck::line_at(std::size_t offset) const {
  const std::size_t start = offset == 0 ? 0 : copy.text.rfind('\n', offset - 1) + 1;
  const std::string_view line = copy.text.substr(start, copy.text.find('\n', offset) - start);
  return fmt::format("At {}: {}", line_and_column(copy.text, offset), chat::excerpt_at(line, offset - start, 20, 44));
}

void PromptCheck::show(Finding& finding, Conversation conversation, const jinja::Rendering& rendering,
                       std::size_t place) const {
  finding.details.push_back(
      fmt::format("For {}, it gives {}", description_of(conversation), chat::excerpt_at(rendering.text, place)));
  if (!rendering.origins.empty()) finding.details.push_back(line_at(rendering.origin_of(place)));
}

void PromptCheck::warn(std::string_view fault, Conversation conversation, std::string_view part) const {
  const jinja::Rendering& rendering = prompts.of(conversation);
  show(add(Severity::warning, fault), conversation, rendering,
       static_cast<std::size_t>(part.data() - rendering.text.data()));
}

std::vector<Conversation> PromptCheck::conversations() const {
  using enum Conversation;
  std::vector<Conversation> given{question, answered, several, instructed, instructed_several};
  if (prompts.parsed.root.mentions("tools") || has(copy.text, "tool_calls")) {
    // Templates differ in the type that they want for the arguments, so either will do.
    const bool wants_text = prompts.text_of(tool_call) == nullptr && prompts.text_of(tool_call_as_text) != nullptr;
    given.insert(given.end(), {wants_text ? tool_call_as_text : tool_call, instructed_tools});
  }
  if (has(copy.text, "think")) given.insert(given.end(), {thinking, not_thinking, inline_thoughts});
  const auto type = type_traits(context);
  if (model.own_files == nullptr && type && type->cell("processor") == "image" && copy.file != tokenizer_config_name)
    given.push_back(image);
  return given;
}

bool PromptCheck::must_take_plain_form() const {
  if (prompts.form != chat::Form::parts) return copy.name == "default";
  const auto type = type_traits(context);
  return has(copy.text, "is string") || (model.own_files == nullptr && type && !type->has("processor"));
}

}  // namespace ckpt_doctor::rules::chat_template
