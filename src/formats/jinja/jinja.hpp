#pragma once

#include <optional>

#include "formats/jinja/lexer.hpp"
#include "formats/jinja/syntax.hpp"

namespace ckpt_doctor::jinja {

struct SyntaxError {
  std::size_t offset;
  std::string message;
};

// Something that the environment must supply.
struct Use {
  enum class Kind { filter, test, other_template };
  Kind kind;
  std::size_t offset;
  std::string name;
  bool is_deferred;  // Jinja looks for it only when rendering gets there
};

struct Template {
  std::vector<Lexeme> lexemes;
  std::vector<Use> uses;
  std::optional<SyntaxError> error;  // the first
  Node root;                         // absent after an error
};

// Reads a template by the grammar of Jinja 3.1, with the tags that transformers adds. Throws FormatError past a
// limit.
Template parse(std::string_view source);

}  // namespace ckpt_doctor::jinja
