#pragma once

#include "write/model_files.hpp"
#include "write/plan.hpp"

namespace ckpt_doctor {

struct CopiedModel {
  ModelFiles files;
  Plan plan;
};

// What --output and a merge write: the plans of one or more models, and copies of the models' other files.
struct Copy {
  Plan plan;
  std::vector<SourceEntry> uncopied{};  // passed over, apart from training state and replaced files
  Strings excluded{};
};

// The models lie at or below `root`. The `excluded` folders stay out, unless they are parts of a pipeline. Throws Error
// for a link that the model needs, and that may lead to something private.
Copy lay_out_copy(const std::string& root, std::vector<CopiedModel> models, const Strings& excluded = {});

}  // namespace ckpt_doctor
