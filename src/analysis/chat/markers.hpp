#pragma once

#include "analysis/loaders/tokenizer.hpp"
#include "base/text.hpp"
#include "formats/jinja/jinja.hpp"

namespace ckpt_doctor::rules {

// What a chat template can print that is, or looks like, a special token.
struct Markers {
  Strings all;                 // each once, in the order of the source
  Strings after_content;       // those that are printed next after a message's content
  bool ends_with_eos = false;  // eos_token is printed there too
  Strings after_answer;        // those, and "eos_token", from the assistant's words to the end of its turn
  Strings closing;             // those, and "eos_token", from any content to the end of its branch or loop
};

Markers markers_in(const jinja::Template& parsed);
Markers markers_in(std::string_view source);  // none for one past the parser's limits

// Whether transformers has the filter or test. No template can reach another.
bool is_available(const jinja::Use& use);

bool is_turn_end(std::string_view token);

// The token with which a template ends a turn, unless it prints one of the stops there.
std::optional<std::string> turn_end_outside(const std::vector<std::uint64_t>& stops, const Tokenizer& tokenizer,
                                            std::string_view source);

// For a template that prints no stop token at all: the special token that it prints after a message's content.
std::optional<std::string> token_after_content(const std::vector<std::uint64_t>& stops, const Tokenizer& tokenizer,
                                               std::string_view source);

// The ids of the tokens that a template prints from the assistant's words to the end of its turn.
std::vector<std::uint64_t> answer_ends(const Tokenizer& tokenizer, std::string_view source);

// Whether a marker is spelled as only special tokens are.
inline bool looks_special(std::string_view marker) {
  return marker.starts_with("<|") || marker.starts_with("<｜") || has(marker, "_of_");
}

}  // namespace ckpt_doctor::rules
