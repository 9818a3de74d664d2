#pragma once

#include "analysis/context/language_model.hpp"
#include "engine/versions.hpp"

namespace ckpt_doctor::rules::tokenizer_config {

// The faults that are reported under the name tokenizer-config, one kind to a file.

void check_class(const Context& context, Findings& findings);
void check_pipeline(const Context& context, Findings& findings);
void check_keys(const Context& context, Findings& findings);
void check_wrapping(const Context& context, Findings& findings);
void check_tokens(const Context& context, Findings& findings);
void check_for_4_39(const Context& context, Findings& findings);

// A model that a release lacks fails there whatever its tokenizer is.
bool has_the_model(const Context& context, Release release);

// For a fix that has one version tokenize as the other, `followed`, does. It is safe only if that version saved both
// the tokenizer and the model: tokenizer files are often copied from a base model.
void assume_trained_under(const Context& context, Version followed, Fix& fix);

// Whether version 4 wraps a text as the post-processor of tokenizer.json says.
bool obeys_post_processor(const Context& context);

// Names the generic class, and spells out what the present class does by default. It is unsafe unless the result is
// known to be the tokenizer that `followed` had.
Fix use_generic_class(const Context& context, Version followed);

inline edit::SetJson set_key(const std::string& key, std::optional<std::string> value) {
  return {tokenizer_config_name, "/" + key, std::move(value)};
}

}  // namespace ckpt_doctor::rules::tokenizer_config
