#include "analysis/chat/conversations.hpp"

#include <nlohmann/json.hpp>

namespace ckpt_doctor::chat {
namespace {

using Ordered = nlohmann::ordered_json;

constexpr const char* thought = "Peru is in the Andes.";
constexpr const char* call_id = "call12345";  // Mistral's templates want nine letters

const Ordered& tools() {
  static const Ordered list = Ordered::parse(R"([{"type": "function", "function": {
      "name": "find_capital", "description": "Finds a country's capital.",
      "parameters": {"type": "object", "required": ["country"],
                     "properties": {"country": {"type": "string", "description": "Its name."}}}}}])");
  return list;
}

Ordered message(std::string_view role, std::string_view text, bool has_parts) {
  return {{"role", role},
          {"content", has_parts ? Ordered::array({{{"type", "text"}, {"text", text}}}) : Ordered(text)}};
}

void add_tool_call(bool is_text, bool has_parts, Ordered& messages) {
  const Ordered arguments = {{"country", "Peru"}};
  const Ordered function = {{"name", tool_name}, {"arguments", is_text ? Ordered(arguments.dump()) : arguments}};
  messages.emplace_back(message("assistant", "", has_parts))["tool_calls"] =
      Ordered::array({{{"id", call_id}, {"type", "function"}, {"function", function}}});
  messages.emplace_back(message("tool", tool_result, has_parts))
      .update({{"name", tool_name}, {"tool_call_id", call_id}});
}

}  // namespace

std::string_view name_of(Conversation conversation) {
  constexpr std::array<std::string_view, conversation_count> names{
      "question",           "bare-question",    "answered",       "several",           "instructed",
      "instructed-several", "instructed-tools", "tool-call",      "tool-call-as-text", "image",
      "thinking",           "not-thinking",     "inline-thoughts"};
  return names.at(static_cast<std::size_t>(conversation));
}

std::string_view description_of(Conversation conversation) {
  constexpr std::array<std::string_view, conversation_count> texts{"one question",
                                                                   "one question, without the generation prompt",
                                                                   "a question and its answer",
                                                                   "several turns",
                                                                   "a system message and a question",
                                                                   "a system message and several turns",
                                                                   "a system message and tools",
                                                                   "a tool call and its result",
                                                                   "a tool call with its arguments as text",
                                                                   "an image and a question",
                                                                   "an answer with reasoning",
                                                                   "a question with thinking switched off",
                                                                   "an answer with thoughts in its text"};
  return texts.at(static_cast<std::size_t>(conversation));
}

std::size_t turn_count(Conversation conversation) {
  using enum Conversation;
  if (conversation == thinking || conversation == inline_thoughts || conversation == instructed_several) return 3;
  return conversation == several ? turns.size() : conversation == answered ? 2 : 1;
}

bool has_instruction(Conversation conversation) {
  return conversation >= Conversation::instructed && conversation <= Conversation::instructed_tools;
}

Ordered variables_of(Conversation conversation, Form form) {
  using enum Conversation;
  const bool has_parts = form == Form::parts || conversation == image;
  const bool calls = conversation == tool_call || conversation == tool_call_as_text;
  Ordered messages = Ordered::array();
  if (has_instruction(conversation)) messages.push_back(message("system", instruction, has_parts));
  for (std::size_t turn = 0; turn < turn_count(conversation); ++turn)
    messages.push_back(message(turn % 2 == 0 ? "user" : "assistant", turns.at(turn), has_parts));
  if (conversation == inline_thoughts)
    messages[1] = message(
        "assistant", std::string("<think>\n").append(thought).append("\n</think>\n\n").append(turns[1]), has_parts);
  if (calls) add_tool_call(conversation == tool_call_as_text, has_parts, messages);
  if (conversation == image) messages[0]["content"].insert(messages[0]["content"].begin(), Ordered{{"type", "image"}});
  // Under both names and in this order, as transformers 5 passes it on.
  if (conversation == thinking)
    messages[1] = {{"thinking", thought},
                   {"role", "assistant"},
                   {"content", messages[1]["content"]},
                   {"reasoning_content", thought}};
  Ordered variables = {
      {"messages", std::move(messages)},
      {"tools", calls || conversation == instructed_tools || form == Form::tools ? tools() : Ordered()},
      {"documents",
       form == Form::documents ? Ordered::array({{{"title", "Peru"}, {"text", "A country."}}}) : Ordered()},
      {"add_generation_prompt", conversation != bare_question && conversation != answered}};
  if (conversation == thinking || conversation == not_thinking) variables["enable_thinking"] = conversation == thinking;
  return variables;
}

}  // namespace ckpt_doctor::chat
