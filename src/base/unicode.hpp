#pragma once

#include "ckpt_doctor/source.hpp"

namespace ckpt_doctor {

inline constexpr std::string_view utf8_mark = "\xEF\xBB\xBF";

struct DecodedText {
  Bytes text;            // UTF-8, without a byte order mark
  std::string encoding;  // "UTF-16"; empty when the bytes needed no change
};

// Undoes what Windows editors and shells do to a text file that begins with an ASCII character.
DecodedText decode_text(const Bytes& raw);

bool is_utf8(std::string_view text);

// Spells out control characters, text direction overrides, bytes that are not UTF-8, and what would begin a command
// to a CI runner.
std::string printable(std::string_view text);

}  // namespace ckpt_doctor
