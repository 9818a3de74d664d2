#pragma once

#include <array>
#include <nlohmann/json_fwd.hpp>
#include <string_view>

// The conversations on which every chat template is rendered.
namespace ckpt_doctor::chat {

inline constexpr std::string_view instruction = "Answer in few words.";
inline constexpr std::array<std::string_view, 5> turns{
    "What is the capital of Peru?", "It is Lima.", "And that of Chile?", "That is Santiago.", "Thank you very much."};
inline constexpr std::string_view tool_name = "find_capital";
inline constexpr std::string_view tool_result = "Lima, on the coast";

enum class Conversation {
  question,
  bare_question,  // without the generation prompt
  answered,       // the same, and the answer
  several,
  instructed,
  instructed_several,
  instructed_tools,
  tool_call,
  tool_call_as_text,  // its arguments are JSON text, as OpenAI's API has them
  image,
  thinking,
  not_thinking,
  inline_thoughts  // in the text of an earlier answer
};
inline constexpr std::size_t conversation_count = 13;

// What a template may need besides.
enum class Form {
  plain,
  parts,  // each message's content as a list
  tools,
  documents
};

std::string_view name_of(Conversation conversation);         // "tool-call"
std::string_view description_of(Conversation conversation);  // "a tool call and its result"

std::size_t turn_count(Conversation conversation);  // of those in `turns`
bool has_instruction(Conversation conversation);

// The variables that apply_chat_template passes, apart from the tokens.
nlohmann::ordered_json variables_of(Conversation conversation, Form form);

}  // namespace ckpt_doctor::chat
