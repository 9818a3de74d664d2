#pragma once

#include <string>

#include "analysis/context/context.hpp"

namespace ckpt_doctor::rules {

// The set that the rank files hold; null when there are none, or once it has been consolidated.
const WeightSet* distributed_set(const Checkpoint& checkpoint);

// Whether the folder has weights of its own that load, or that could not be looked into.
bool has_own_weights(const Context& context, const WeightSet& distributed);

// The rank files that are absent. For a save that records no shapes, the architecture can show that the last is.
Strings missing_rank_files(const Context& context, const WeightSet& distributed);

// "global_step500 (DeepSpeed ZeRO-3, 8 ranks)".
std::string describe_ranks(const WeightSet& distributed);

// Tells of the other steps that lie beside the chosen one.
void mention_other_steps(const Distribution& distribution, Finding& finding);

// Gives a finding the fix that replaces the folder's own weights by the consolidated ones, or says why there is none.
void offer_consolidation(const Context& context, const WeightSet& distributed, Finding& finding);

}  // namespace ckpt_doctor::rules
