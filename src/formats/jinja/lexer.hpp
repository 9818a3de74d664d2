#pragma once

#include <string>
#include <string_view>
#include <vector>

// The dialect of Jinja in which chat templates are written.
namespace ckpt_doctor::jinja {

struct Lexeme {
  enum class Kind {
    text,
    output_start,
    output_end,
    tag_start,
    tag_end,
    name,
    string,
    integer,
    fraction,
    symbol,
    error,
    end
  };
  Kind kind;
  std::size_t offset;
  std::string value;     // a string's has its escapes decoded, and an error's is the message
  bool is_raw = false;   // text in a raw block
  bool is_exact = true;  // a string without an escape that only Python can decode

  [[nodiscard]] bool is(std::string_view word) const {
    return (kind == Kind::name || kind == Kind::symbol) && value == word;
  }
};

// The last lexeme is `end` or `error`. Comments are dropped, and text loses the white space that Jinja trims under
// transformers' settings. Throws FormatError past a limit.
std::vector<Lexeme> lex(std::string_view source);

}  // namespace ckpt_doctor::jinja
