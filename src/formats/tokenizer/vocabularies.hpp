#pragma once

#include <optional>
#include <string_view>

#include "model/vocabulary.hpp"

// The vocabulary files that are not JSON. These throw FormatError.
namespace ckpt_doctor {

// vocab.txt: a token to a line.
Vocabulary parse_word_list(std::string_view text);

// The pieces of a SentencePiece model. Nothing for another kind of file, such as tiktoken's under the same name.
std::optional<Vocabulary> parse_sentencepiece(std::string_view bytes);

}  // namespace ckpt_doctor
