#pragma once

#include "model/json_file.hpp"

namespace ckpt_doctor {

// Streams tokenizer.json, vocab.json or added_tokens.json, and sets `file.vocabulary` or `file.syntax_error`. For
// tokenizer.json, `file.value` gets the settings: the tokens and merges are left out, and any fraction reads as 0.0.
// Throws FormatError past a limit.
void parse_tokenizer(JsonFile& file);

}  // namespace ckpt_doctor
