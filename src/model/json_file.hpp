#pragma once

#include <cstdint>
#include <memory>
#include <nlohmann/json_fwd.hpp>
#include <optional>
#include <string>

#include "base/lazy.hpp"
#include "model/vocabulary.hpp"
#include "model/weight_file.hpp"

namespace ckpt_doctor {

using Json = nlohmann::json;

// A config, an index or a tokenizer file. Edits work on `text`, so all that they do not touch stays as it was.
struct JsonFile {
  std::string name;
  FilePtr file;                       // null for one that a repair creates
  Lazy<Bytes> text{Bytes()};          // UTF-8, without a byte order mark; a large one is read again when it is needed
  std::shared_ptr<const Json> value;  // null when it does not parse; of a streamed file, at most the settings
  std::string wrong_encoding;         // "UTF-16", when loaders cannot decode the file
  std::string syntax_error;           // with line and column
  std::shared_ptr<const Vocabulary> vocabulary;  // of a tokenizer file that parses
  std::optional<Defect> defect;
  bool rewrite = false;

  [[nodiscard]] bool parses() const { return !defect && syntax_error.empty(); }
};

}  // namespace ckpt_doctor
