#pragma once

#include "engine/rule.hpp"

// The parts of pipeline-mismatch.
namespace ckpt_doctor::rules {

void check_model_index(const Context& context, Findings& findings);
void check_module_chain(const Context& context, Findings& findings);

// Whether a name is one that sentence-transformers gives to the folder of a module that changes the embeddings.
inline bool is_module_folder(const std::string& name) {
  return matches_glob("#_Pooling", name) || matches_glob("#_Dense", name);
}

// A component's config. If it is absent or broken, that is reported under the file's name, and the result is null.
const Json* config_of_component(const Checkpoint& checkpoint, const std::string& component, const std::string& file,
                                Findings& findings);

}  // namespace ckpt_doctor::rules
