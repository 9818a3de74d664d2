#pragma once

#include <optional>
#include <set>

#include "base/text.hpp"
#include "model/json_file.hpp"

namespace ckpt_doctor {

// The steps of a pre-tokenizer, post-processor or decoder of tokenizer.json, with each Sequence opened.
std::vector<const Json*> steps_of(const Json* stage);
bool has_step(const Json* stage, std::string_view type);

// Where tokenizer.json puts a space: "always" after a special token too, only "first" in the text, or "never". Empty
// if it does not say.
std::string prepend_scheme_in(const Json& pipeline);

// The pieces into which a byte-level pre-tokenizer cuts a text before any merge. Nothing if it has a step that is not
// followed here.
std::optional<Strings> pre_tokenize(const Json& pre_tokenizer, const std::string& text);

// The tokens of a byte-level vocabulary that fit inside one of the pieces.
std::set<std::uint64_t> tokens_within(const Strings& pieces, const Vocabulary& vocabulary);

}  // namespace ckpt_doctor
