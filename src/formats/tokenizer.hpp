#pragma once

#include <vector>

#include "model/json_file.hpp"

namespace ckpt_doctor {

// Streams tokenizer.json, vocab.json or added_tokens.json, and sets `file.syntax_error` if it does not parse.
// Returns the added tokens and the vocabulary's last. Throws FormatError past a limit.
std::vector<Token> parse_tokenizer(JsonFile& file);

}  // namespace ckpt_doctor
