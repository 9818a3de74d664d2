#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

// The encodings of numbers and strings in a pickle. Malformed ones throw FormatError.
namespace ckpt_doctor::pickle {

// Both give nothing for a number that needs more than 64 bits.
std::optional<std::int64_t> decode_decimal(std::string_view line);
std::optional<std::int64_t> decode_twos_complement(std::string_view bytes);

std::string decode_quoted_string(std::string_view line);   // STRING: a Python 2 repr
std::string decode_escaped_string(std::string_view line);  // UNICODE: Latin-1 with \u escapes

}  // namespace ckpt_doctor::pickle
