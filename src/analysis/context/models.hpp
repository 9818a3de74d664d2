#pragma once

#include "analysis/context/context.hpp"
#include "model/model.hpp"

namespace ckpt_doctor {

// The models of a checkpoint. The first is the one that transformers makes of the folder, which is there even if the
// folder has no weights for it.
const std::vector<std::unique_ptr<const Model>>& models_of(const Context& context);

}  // namespace ckpt_doctor
