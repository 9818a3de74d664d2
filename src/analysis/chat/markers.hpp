#pragma once

#include "analysis/chat/prompts.hpp"

// What a chat template prints that is, or looks like, a special token.
namespace ckpt_doctor::chat {

// Each `<...>` and `[...]` without white space, and each of the `tokens`, in the order of the text.
std::vector<std::string_view> markers_in(std::string_view text, const TokenTexts& tokens = {});

// Those of the prompts, and then those that only the template's source has. Each is given once.
Strings all_markers(const Prompts& prompts);

// What follows the assistant's words.
struct Endings {
  bool is_known = false;
  Strings of_last;  // the markers up to the end of a finished conversation
  Strings between;  // those up to the next question

  // Those up to the first one that ends a turn or is the EOS.
  [[nodiscard]] Strings of_answer(const Tokenizer& tokenizer) const;
};

// For the template that the model's loader uses.
Endings endings_of(const Model& model);

// Whether one of the `stops` comes before anything else that ends a turn.
bool stops_after_answer(const Endings& endings, const Tokenizer& tokenizer, const std::vector<std::uint64_t>& stops);

// The token with which the template ends an answer, if it is spelled like an end of turn.
std::optional<std::string> turn_end_in(const Endings& endings, const Tokenizer& tokenizer);

// Whether transformers has the filter or test. No template can reach another.
bool is_available(const jinja::Use& use);

bool is_turn_end(std::string_view token);

// Whether a marker is spelled as only special tokens are.
inline bool looks_special(std::string_view marker) {
  return marker.starts_with("<|") || marker.starts_with("<｜") || has(marker, "_of_");
}

}  // namespace ckpt_doctor::chat
