#pragma once

#include "formats/gguf/file_cursor.hpp"
#include "formats/gguf/header.hpp"

namespace ckpt_doctor::gguf {

// A counted string, cut to at most `most` bytes.
std::string read_string(FileCursor& cursor, std::uint64_t most);

// Reads `count` keys into the header, and returns those that are repeated. Throws FormatError.
Strings read_keys(FileCursor& cursor, std::uint64_t count, GgufHeader& header);

}  // namespace ckpt_doctor::gguf
