#include "analysis/chat/markers.hpp"
#include "rules/text/prompts/prompt_check.hpp"

namespace ckpt_doctor::rules::chat_template {
namespace {

// A reasoning model opens or closes its thoughts there, and does so differently in earlier answers.
bool is_about_thinking(std::string_view text) {
  const std::string lower = lower_case(text);
  return std::ranges::any_of(std::array{"think", "thought", "reason", "channel", "analysis"},
                             [&](const char* word) { return has(lower, word); });
}

std::string without_spaces(std::string_view text) {
  std::string rest(text);
  std::erase(rest, ' ');
  return rest;
}

// What follows the first question.
struct Opening {
  std::string_view opened;  // with the generation prompt
  std::string_view bare;    // without it
  std::string_view header;  // up to the answer, in a finished chat
  std::size_t same = static_cast<std::size_t>(std::ranges::mismatch(opened, header).in1 - opened.begin());
  // They may part inside a marker, as <think> and </think> do.
  std::size_t from = std::min(same, opened.substr(0, same).find_last_of("<[\n"));

  [[nodiscard]] bool starts_thoughts(std::string_view whole) const {
    const std::string_view rest = trim(whole.substr(same));
    const auto markers = chat::markers_in(whole.substr(from));
    return (!markers.empty() && markers[0].data() == whole.data() + from && markers[0].size() > same - from &&
            is_about_thinking(markers[0])) ||
           (!rest.empty() && is_about_thinking(rest.substr(0, rest.find('\n'))) &&
            (rest[0] == '<' || rest[0] == '[' || same == std::min(opened.size(), header.size())));
  }

  [[nodiscard]] bool differs_in_thoughts() const {
    const auto markers = chat::markers_in(opened);
    if (!markers.empty() && is_about_thinking(markers.back()) && trim(opened) == trim(header)) return true;
    const std::string_view lacking = header.substr(same);
    return (opened != bare || lacking.starts_with("<think")) &&
           (starts_thoughts(header) || (starts_thoughts(opened) && !has(lacking, "assistant")));
  }

  // The model was trained to write that first, as with a tag of its own for its reasoning.
  [[nodiscard]] bool starts_the_answer() const {
    const auto markers = chat::markers_in(opened.substr(same));
    return same == header.size() && markers.size() == 1 && trim(opened.substr(same)) == markers[0] &&
           !chat::looks_special(markers[0]) && !markers[0].starts_with("</");
  }

  // Some put a last instruction before the assistant's turn.
  [[nodiscard]] bool instructs() const {
    return std::ranges::count(opened.substr(from), ' ') > 4 && same < header.size() &&
           opened.ends_with(header.substr(from));
  }

  // A space before the answer belongs to its first token.
  [[nodiscard]] bool differs_in_spaces() const {
    return (without_spaces(opened) == without_spaces(header) && opened.size() <= header.size()) ||
           (opened == bare && trim(header.substr(same)).empty());
  }
};

// Some name the role, and leave it to the model to say what kind of answer follows.
bool leaves_a_choice(const PromptCheck& check, const Opening& opening) {
  const auto goes_on_otherwise = [&](Conversation conversation) {
    const auto other = check.prompts.between(conversation, turns[0]);
    return other && other->starts_with(opening.opened) &&
           !has(other->substr(0, opening.header.size()), trim(opening.header));
  };
  return opening.header.starts_with(opening.opened) &&
         std::ranges::any_of(
             std::array{Conversation::tool_call, Conversation::tool_call_as_text, Conversation::thinking},
             goes_on_otherwise);
}

// Returns whether the generation prompt is also where it should not be, or is absent after a later question.
bool check_other_turns(const PromptCheck& check, const Opening& opening) {
  const auto ending = check.prompts.between(Conversation::answered, turns[1]);
  const auto before_question = check.prompts.between(Conversation::several, turns[1], turns[2]);
  const auto later = check.prompts.between(Conversation::several, turns[4]);
  if (!ending || !before_question || !later) return false;
  const std::string_view added =
      opening.opened.starts_with(opening.bare) ? trim(opening.opened.substr(opening.bare.size())) : "";
  if (opening.opened == opening.bare && !trim(opening.opened).empty() &&
      trim(*ending).ends_with(trim(opening.opened)) && !before_question->starts_with(trim(*ending)) &&
      !before_question->starts_with(*ending)) {
    check.warn("opens the assistant's turn even without add_generation_prompt", Conversation::answered,
               ending->substr(ending->size() - 1));
  } else if (added.size() > 4 && has(*before_question, added) &&
             check.prompts.of(Conversation::bare_question).text.find(added) >
                 check.prompts.of(Conversation::bare_question).text.find(turns[0])) {
    check.warn("opens the assistant's turn after every message", Conversation::several,
               before_question->substr(before_question->find(added)));
  } else if (!added.empty() && !has(*later, added)) {
    check.warn("has no generation prompt after a later question", Conversation::several, *later);
  } else {
    return false;
  }
  return true;
}

}  // namespace

void check_generation_prompt(const PromptCheck& check) {
  const auto opened = check.prompts.between(Conversation::question, turns[0]);
  const auto bare = check.prompts.between(Conversation::bare_question, turns[0]);
  const auto header = check.prompts.between(Conversation::answered, turns[0], turns[1]);
  if (!opened || !bare || !header) return;
  const Opening opening{*opened, *bare, *header};
  if (check_other_turns(check, opening) || opening.differs_in_spaces() || opening.differs_in_thoughts() ||
      (opened != bare && (opening.instructs() || opening.starts_the_answer() || leaves_a_choice(check, opening))))
    return;
  // Where one token names the role, some models write the line break after it themselves.
  const bool lacks_only_break = trim(*opened) == trim(*header) && opened->ends_with("assistant|>");
  Finding& finding = check.add(
      lacks_only_break ? Severity::note : Severity::warning,
      opened == bare ? "ignores add_generation_prompt" : "has a generation prompt that is not how it begins an answer");
  const jinja::Rendering& rendering = check.prompts.of(Conversation::question);
  finding.details = {
      fmt::format("After the question, the prompt ends in {}, and an answer follows {}.",
                  chat::excerpt_at(*opened, opening.same, 40, 40), chat::excerpt_at(*header, opening.same, 40, 40)),
      check.line_at(rendering.origin_of(
          std::min(rendering.text.size() - opened->size() + opening.same, rendering.text.size() - 1)))};
}

}  // namespace ckpt_doctor::rules::chat_template
