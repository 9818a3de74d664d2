#pragma once

#include <cstdint>
#include <nlohmann/json_fwd.hpp>
#include <optional>
#include <string>
#include <string_view>

#include "ckpt_doctor/model/json_file.hpp"

// JSON as Python reads it: NaN and Infinity may stand bare, and the last of a repeated key wins.
namespace ckpt_doctor::json {

// Receives a document piece by piece. `depth` counts the containers around the piece.
class Listener {
 public:
  Listener() = default;
  Listener(const Listener&) = delete;
  Listener& operator=(const Listener&) = delete;
  virtual ~Listener() = default;

  enum class Other { null, boolean, number };  // `number` is negative or has a fraction or exponent

  virtual void on_key(std::size_t depth, std::string_view key) = 0;
  virtual void on_string(std::size_t depth, std::string_view text) = 0;
  virtual void on_unsigned(std::size_t depth, std::uint64_t number) = 0;
  virtual void on_other(std::size_t depth, Other what) = 0;
  virtual void on_open(std::size_t depth, bool is_object) = 0;
  virtual void on_close(std::size_t depth) = 0;
};

// Streams strict JSON. Returns the syntax error with its line and column, or "". Throws FormatError past a limit.
std::string stream(std::string_view text, Listener& listener);

// Sets `file.text` from the file's bytes, noting an encoding that loaders cannot read.
void decode(JsonFile& file, const Bytes& raw);

// The text with what only Python accepts replaced by strict JSON of the same length.
std::string made_strict(std::string_view text);

// Sets `file.value` or `file.syntax_error` from `file.text`. Throws FormatError past a limit.
void parse(JsonFile& file);

// The value at a pointer such as "/text_config/vocab_size"; null when there is none. These never throw.
const Json* find(const Json& root, std::string_view pointer);
std::optional<std::string> find_string(const Json& root, std::string_view pointer);
std::optional<std::uint64_t> find_unsigned(const Json& root, std::string_view pointer);
std::optional<bool> find_flag(const Json& root, std::string_view pointer);
Strings find_strings(const Json& root, std::string_view pointer);  // the strings in an array

// A JSON string literal. Bytes that are not UTF-8 become U+FFFD.
std::string quote(std::string_view text);

}  // namespace ckpt_doctor::json
