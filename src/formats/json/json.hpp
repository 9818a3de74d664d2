#pragma once

#include <cstdint>
#include <nlohmann/json_fwd.hpp>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "model/json_file.hpp"

// JSON as Python reads it: NaN and Infinity may stand bare, and the last of a repeated key wins.
namespace ckpt_doctor::json {

// Sets `file.value` or `file.syntax_error` from `file.text`. Throws FormatError past a limit.
void parse(JsonFile& file);
JsonFile parsed(std::string text);

// One of the JSON tables in rules/data/. Each is parsed once.
const Json& table(std::string_view name);

// The value at a pointer such as "/text_config/vocab_size"; null when there is none. These never throw.
const Json* find(const Json& root, std::string_view pointer);
std::optional<std::string> find_string(const Json& root, std::string_view pointer);
std::optional<std::uint64_t> find_unsigned(const Json& root, std::string_view pointer);
std::optional<bool> find_flag(const Json& root, std::string_view pointer);
Strings find_strings(const Json& root, std::string_view pointer);  // the strings in an array

// The whole numbers in an array, or the one that the value is.
std::vector<std::uint64_t> numbers_in(const Json* value);

// Whether Python takes the value for true. An absent one is not.
bool is_truthy(const Json* value);

// The start of a value as JSON text, for a message.
std::string excerpt(const Json& value);

// A JSON string literal. Bytes that are not UTF-8 become U+FFFD.
std::string quote(std::string_view text);

}  // namespace ckpt_doctor::json
