#pragma once

#include <string>
#include <vector>

#include "ckpt_doctor/engine/context.hpp"

// Judgements of a whole weight set that several rules need.
namespace ckpt_doctor::rules {

inline bool is_decided(const Audit& audit) { return audit.undecided.empty(); }

// Whether the architecture is known and the set lacks nothing that it needs.
inline bool is_complete(const Audit& audit) { return is_decided(audit) && audit.missing.empty(); }

// Positive evidence for a renaming: the class, or else the model type's own, has all that it needs under these names.
bool architecture_wants(const Context& context, const WeightSet& set, const Strings& names);

// Weights that stand as [0], or as [1] throughout, in place of their values.
std::vector<const Tensor*> placeholders(const Context& context, const WeightSet& set);

// Weights that are flattened, or hold one rank's rows. Only the architecture can tell these.
std::vector<const Tensor*> partial_tensors(const Context& context, const WeightSet& set);

// Names that the index lists and no shard holds, unless a tie, a wrapper's prefix or the architecture explains that.
Strings lost_from_index(const Context& context, const Index& index, const WeightSet& set);

// Why a set cannot be the model, to follow its name: "holds placeholders". Empty for a sound one.
std::string flaw_of(const Context& context, const WeightSet& set);

// Whether a file of the set exists and could not be looked into, so that it may well be sound.
bool is_unknown(const WeightSet& set);

// Whether an index is all that is left of its set.
bool is_bare_index(const WeightSet& set);

// "model.safetensors", or "the 3 shards".
std::string describe(const WeightSet& set);

}  // namespace ckpt_doctor::rules
