#pragma once

#include "rules/text/language_model.hpp"
#include "rules/versions.hpp"

namespace ckpt_doctor::rules::tokenizer_config {

// The faults that are reported under the name tokenizer-config, one kind to a file.

void check_class(const Context& context, Findings& findings);
void check_pipeline(const Context& context, Findings& findings);
void check_keys(const Context& context, Findings& findings);
void check_wrapping(const Context& context, Findings& findings);
void check_tokens(const Context& context, Findings& findings);

// A model that a release lacks fails there whatever its tokenizer is.
bool has_the_model(const Context& context, Release release);

// Names the generic class, and spells out what the present class does by default.
Fix use_generic_class(const Context& context);

inline edit::SetJson set_key(const std::string& key, std::optional<std::string> value) {
  return {tokenizer_config_name, "/" + key, std::move(value)};
}

}  // namespace ckpt_doctor::rules::tokenizer_config
