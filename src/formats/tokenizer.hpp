#pragma once

#include "model/json_file.hpp"

namespace ckpt_doctor {

// Streams tokenizer.json, vocab.json or added_tokens.json, and sets `file.vocabulary` or `file.syntax_error`. For
// tokenizer.json, `file.value` gets the settings: the tokens and merges are left out, and any fraction reads as 0.0.
// Throws FormatError past a limit.
void parse_tokenizer(JsonFile& file);

// Why a line of merges.txt does not fit the vocabulary; empty when all do.
std::string fault_in_merges(std::string_view lines, const Vocabulary& vocabulary);

}  // namespace ckpt_doctor
