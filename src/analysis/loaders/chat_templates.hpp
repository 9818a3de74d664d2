#pragma once

#include "model/checkpoint.hpp"
#include "model/model.hpp"

namespace ckpt_doctor {

// The template files that can be read, and then the templates in JSON files, the tokenizer's first.
std::vector<TemplateCopy> template_copies(const Checkpoint& checkpoint);

// The default template that a file holds, or with no file named, the one that the tokenizer uses. Null for none.
const TemplateCopy* default_template(const std::vector<TemplateCopy>& copies, std::string_view file = "");

}  // namespace ckpt_doctor
