#include "rules/text/prompts/prompt_check.hpp"

namespace ckpt_doctor::rules::chat_template {
namespace {

using jinja::Failure;

bool is_beyond_us(const PromptCheck& check, const Failure& failure) {
  return failure.kind >= Failure::Kind::unsupported ||
         (failure.kind == Failure::Kind::forbidden && check.model.jinja == JinjaEngine::llama_cpp);
}

void note_gap(const PromptCheck& check) {
  for (const Conversation conversation : check.conversations()) {
    const auto& failure = check.prompts.of(conversation).failure;
    if (!failure || !is_beyond_us(check, *failure)) continue;
    const bool is_over_limit = failure->kind == Failure::Kind::over_limit;
    check.findings.unchecked(
        Aspect::chat_template,
        fmt::format("{} {}{}", check.copy.label(), is_over_limit ? "" : "could not be rendered: ", failure->message));
    if (is_over_limit)
      check.add(Severity::warning, failure->message).details = {check.line_at(failure->offset),
                                                                "It may never end, or use up a server's memory."};
    if (failure->kind == Failure::Kind::prints_function)
      check.add(Severity::warning, "prints a method in place of calling it").details = {check.line_at(failure->offset)};
    return;
  }
}

bool report_raising(const PromptCheck& check, Severity severity, std::string_view when, const Failure& failure) {
  check.add(severity, fmt::format("raises for {}: {}", when, failure.message)).details = {
      check.line_at(failure.offset)};
  return true;
}

}  // namespace

bool refuses_the_content(const PromptCheck& check, Conversation conversation) {
  const auto& failure = check.prompts.of(conversation).failure;
  if (!failure || failure->kind != Failure::Kind::refusal) return false;
  const std::string_view before = check.copy.text.substr(0, failure->offset);
  const std::size_t start = before.rfind("if ");
  const std::string_view condition =
      start == std::string_view::npos ? "role" : before.substr(start, before.find("%}", start) - start);
  return std::ranges::none_of(std::array{"role", "'user'", "\"user\"", "loop.index"},
                              [&](const char* word) { return has(condition, word); });
}

bool check_raising(const PromptCheck& check) {
  note_gap(check);
  const chat::Prompts& prompts = check.prompts;
  const auto is_fault = [&](const Failure& failure) {
    return failure.kind != Failure::Kind::refusal && !is_beyond_us(check, failure);
  };
  if (const auto& plain = prompts.of_plain_question.failure;
      plain && is_fault(*plain) && prompts.form != chat::Form::plain && check.must_take_plain_form()) {
    return prompts.form == chat::Form::parts
               ? report_raising(check, Severity::error, "a message that is a plain string", *plain)
               : report_raising(check, Severity::warning, "a chat without tools or documents", *plain);
  }
  const bool gives_none = std::ranges::all_of(
      prompts.all, [&](const jinja::Rendering& one) { return one.failure && !is_beyond_us(check, *one.failure); });
  for (const Conversation conversation : check.conversations()) {
    const auto& failure = prompts.of(conversation).failure;
    const bool is_plain_chat = conversation <= Conversation::several && check.copy.name == "default";
    if (!failure || is_beyond_us(check, *failure) ||
        (!is_fault(*failure) && (!is_plain_chat || refuses_the_content(check, conversation))))
      continue;
    // One that takes only a single turn refuses the others on purpose, so that is less certain.
    const bool is_certain = is_plain_chat && (is_fault(*failure) || conversation == Conversation::question);
    // A template that knows no images still serves those who put the placeholder into the text themselves.
    const bool is_for_text = conversation == Conversation::image && !has(check.copy.text, "image");
    return report_raising(check,
                          is_certain    ? Severity::error
                          : is_for_text ? Severity::note
                                        : Severity::warning,
                          gives_none ? "every chat" : description_of(conversation), *failure);
  }
  return false;
}

}  // namespace ckpt_doctor::rules::chat_template
