#pragma once

#include <cstdint>
#include <memory>
#include <nlohmann/json_fwd.hpp>
#include <optional>
#include <string>

#include "model/weight_file.hpp"

namespace ckpt_doctor {

using Json = nlohmann::json;

struct Token {
  std::uint64_t id = 0;
  std::string text;
  std::string file;
};

// A config, an index or a tokenizer file. Edits work on `text`, so all that they do not touch stays as it was.
struct JsonFile {
  std::string name;
  FilePtr file;                       // null for one that a repair creates
  Bytes text;                         // UTF-8, without a byte order mark
  std::shared_ptr<const Json> value;  // null when it does not parse, and for large files, which are only streamed
  std::string wrong_encoding;         // "UTF-16", when loaders cannot decode the file
  std::string syntax_error;           // with line and column
  std::vector<Token> highest_tokens;  // of a tokenizer file: the added ones, and the last of its vocabulary
  std::optional<Defect> defect;
  bool rewrite = false;

  [[nodiscard]] bool parses() const { return !defect && syntax_error.empty(); }
};

}  // namespace ckpt_doctor
