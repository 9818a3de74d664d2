#include "analysis/chat/markers.hpp"
#include "formats/json/json.hpp"
#include "rules/text/prompts/prompt_check.hpp"

namespace ckpt_doctor::rules::chat_template {
namespace {

bool calls_a_tool(Conversation conversation) {
  return conversation == Conversation::tool_call || conversation == Conversation::tool_call_as_text;
}

// What each is called, and its text.
std::vector<std::pair<const char*, std::string_view>> messages_in(const PromptCheck& check, Conversation conversation) {
  std::vector<std::pair<const char*, std::string_view>> messages{{"the user's message", turns[0]}};
  if (conversation == Conversation::answered) messages.emplace_back("the assistant's answer", turns[1]);
  for (std::size_t turn = 1; conversation != Conversation::answered && turn < chat::turn_count(conversation); ++turn)
    messages.emplace_back(turn % 2 == 0 ? "a later message of the user" : "an earlier answer", turns.at(turn));
  if (calls_a_tool(conversation) && has(check.copy.text, "tool_calls"))
    messages.emplace_back("the tool's result", chat::tool_result);
  if (chat::has_instruction(conversation)) messages.emplace_back("the system message", chat::instruction);
  return messages;
}

bool check_texts(const PromptCheck& check, Conversation conversation, const jinja::Rendering& rendering) {
  std::size_t last = 0;
  for (const auto& [what, text] : messages_in(check, conversation)) {
    const std::size_t place = rendering.text.find(text);
    const bool is_lost = place == std::string::npos;
    const std::size_t again = is_lost ? place : rendering.text.find(text, place + 1);
    // Some put the system message into the last question.
    const bool is_misplaced = place < last && text != chat::instruction;
    if (!is_lost && again == std::string::npos && !is_misplaced) {
      last = place + text.size();
      continue;
    }
    const std::string fault =
        is_misplaced ? "puts the messages in another order" : fmt::format("{} {}", is_lost ? "loses" : "repeats", what);
    check.show(
        check.add(is_lost && conversation == Conversation::question ? Severity::error : Severity::warning, fault),
        conversation, rendering,
        is_lost        ? last
        : is_misplaced ? place
                       : again);
    return true;
  }
  return false;
}

bool check_tool_call(const PromptCheck& check, Conversation conversation) {
  const auto call = check.prompts.between(conversation, turns[0], chat::tool_result);
  // Some print a call only if its message has no content at all, and ours has an empty one.
  if (!call || !has(check.copy.text, "tool_calls") || has(check.copy.text, "content'] is none") ||
      has(check.copy.text, "content is none") || (has(*call, chat::tool_name) && has(*call, "Peru")))
    return false;
  check.warn(has(*call, chat::tool_name) ? "loses the arguments of a tool call" : "loses a tool call", conversation,
             *call);
  return true;
}

// The processor replaces one token of the prompt by the image.
bool check_image(const PromptCheck& check, const std::string& prompt) {
  const Tokenizer& tokenizer = check.model.tokenizer();
  const std::string* without = check.prompts.text_of(Conversation::question);
  if (without == nullptr || !has(check.copy.text, "image") || !tokenizer.has_known_ids()) return false;
  const auto markers = chat::markers_in(prompt, chat::tokens_of(check.model));
  const auto is_new_token = [&](std::string_view marker) { return !has(*without, marker) && tokenizer.id_of(marker); };
  const Json& config = check.context.checkpoint.config();
  const auto id =
      json::find_unsigned(config, config.contains("image_token_id") ? "/image_token_id" : "/image_token_index");
  const std::string token = id ? tokenizer.text_of(*id).value_or("") : "";
  const bool is_doubled = is_new_token(token) && std::ranges::count(markers, token) == 2;
  if (!is_doubled && std::ranges::any_of(markers, is_new_token)) return false;
  check.warn(is_doubled ? "prints the image's token twice" : "prints no token for an image", Conversation::image,
             std::string_view(prompt).substr(prompt.find(turns[0])));
  return true;
}

bool check_roles(const PromptCheck& check) {
  const auto before_answer = check.prompts.between(Conversation::several, turns[2], turns[3]);
  const auto before_question = check.prompts.between(Conversation::several, turns[1], turns[2]);
  if (!before_answer || !before_question || trim(*before_answer) != trim(*before_question)) return false;
  check.warn("marks the user's and the assistant's turns alike", Conversation::several, *before_answer);
  return true;
}

}  // namespace

bool check_messages(const PromptCheck& check) {
  if (const jinja::Rendering& plain = check.prompts.of_plain_question;
      !plain.failure && check.prompts.form != chat::Form::plain && check.must_take_plain_form()) {
    check.show(check.add(Severity::error, "loses a message that is a plain string"), Conversation::question, plain, 0);
    return true;
  }
  for (const Conversation conversation : check.conversations()) {
    const jinja::Rendering& rendering = check.prompts.of(conversation);
    if (!rendering.failure && (check_texts(check, conversation, rendering) ||
                               (calls_a_tool(conversation) && check_tool_call(check, conversation)) ||
                               (conversation == Conversation::image && check_image(check, rendering.text))))
      return true;
  }
  return check_roles(check);
}

}  // namespace ckpt_doctor::rules::chat_template
