#pragma once

#include <memory>
#include <string>
#include <string_view>

#include "model/json_file.hpp"

namespace ckpt_doctor {

// The YAML at the top of a model card.
struct FrontMatter {
  std::shared_ptr<const Json> value;  // every scalar is a string; null when there is none, or it does not parse
  std::string syntax_error;           // with the line and column in the card
};

// Throws FormatError past a limit.
FrontMatter parse_front_matter(std::string_view card);
FrontMatter parse_yaml(const std::string& text);  // the same for a whole file of YAML

}  // namespace ckpt_doctor
