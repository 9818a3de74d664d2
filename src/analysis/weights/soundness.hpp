#pragma once

#include <string>
#include <vector>

#include "analysis/context/context.hpp"

// Judgements of a whole weight set that several rules need.
namespace ckpt_doctor::rules {

// Positive evidence for a renaming: the class, or else the model type's own, has all that it needs under these names.
bool architecture_wants(const Context& context, const WeightSet& set, const Strings& names);

// Weights that stand as [0], or as [1] throughout, in place of their values.
std::vector<const Tensor*> placeholders(const Context& context, const WeightSet& set);

// Weights that are flattened, or hold one rank's rows. Only the architecture can tell these.
std::vector<const Tensor*> partial_tensors(const Context& context, const WeightSet& set);

// Names that the index lists and no shard holds, unless a tie, a wrapper's prefix or the architecture explains that.
Strings lost_from_index(const Context& context, const Index& index, const WeightSet& set);

// Why a set cannot be the model: "21 tensors are empty". Empty when nothing that was read speaks against it.
std::string flaw_of(const Context& context, const WeightSet& set);

// Whether a file of the set exists and could not be looked into, so that it may well be sound.
bool is_unknown(const WeightSet& set);

// Whether an index is all that is left of its set.
bool is_bare_index(const WeightSet& set);

// "model.safetensors", or "the 3 shards".
std::string describe(const WeightSet& set);

// The summary of a fix that removes files.
inline std::string moving_to_backup(const std::string& what) { return "move " + what + " to the backup folder"; }

}  // namespace ckpt_doctor::rules
