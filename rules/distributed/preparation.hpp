#pragma once

#include "analysis/context/context.hpp"
#include "model/finding.hpp"

namespace ckpt_doctor::rules {

// The part of a consolidation that gives a trainer's tensors their config, and the names and layout of transformers.
// Nothing if that cannot be done, and then the finding says why.
std::optional<Fix> prepare_for_transformers(const Context& context, const WeightSet& distributed, Finding& finding);

void explain_refusal(const std::string& reason, const std::string& advice, Finding& finding);

}  // namespace ckpt_doctor::rules
