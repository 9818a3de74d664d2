#pragma once

#include "model/checkpoint.hpp"

// How loaders find the Python files that a model brings.
namespace ckpt_doctor {

// The modules of this folder that an `auto_map` names. Those of other repositories have `--` in them.
Strings modules_in(const Json& map);

// transformers finds them line by line too, and takes each for a file beside this one.
Strings relative_imports(std::string_view code);

// As Python finds them, by their paths, for a file in `folder`. `from .a.b import c` needs a and a/b.
Strings imported_modules(std::string_view code, std::string_view folder);

// The strings of the lines that name a vocabulary, or that look in the model's own folder. Other strings may name a
// training script's data or token.
Strings data_file_names(std::string_view code);

}  // namespace ckpt_doctor
