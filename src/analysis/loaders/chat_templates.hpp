#pragma once

#include "model/checkpoint.hpp"

namespace ckpt_doctor {

// One place that holds a chat template. It points into the checkpoint.
struct TemplateCopy {
  std::string file;
  std::string name;  // "default", or one such as "tool_use"
  std::string_view text;
  bool is_read = false;  // by transformers' tokenizer or processor, in version 4.57 or 5

  [[nodiscard]] std::string label() const;  // "the template in tokenizer_config.json"
};

// The template files that can be read, and then the templates in JSON files, the tokenizer's first.
std::vector<TemplateCopy> template_copies(const Checkpoint& checkpoint);

// The default template that a file holds, or with no file named, the one that the tokenizer uses. Null for none.
const TemplateCopy* default_template(const std::vector<TemplateCopy>& copies, std::string_view file = "");

}  // namespace ckpt_doctor
