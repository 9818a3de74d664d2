#pragma once

#include "analysis/context/audits.hpp"

namespace ckpt_doctor::rules {

// A set's names without what training wrappers added to them.
struct UnwrappedNames {
  Strings names;        // in the order of the set's tensors
  std::string guess{};  // empty when the architecture, or a segment that no model uses, shows that they are right
};

// The spelling of which the architecture takes the most; the least changed one of those that do equally well.
UnwrappedNames unwrapped_names(const Context& context, const WeightSet& set);

// Whether weights that are taken out of a trainer's save start like `model.model.`. transformers 5 puts up with that
// and other loaders do not, so it goes while the weights are written anyway.
bool has_spare_prefix(const Context& context, const WeightSet& set);

// Whether a set has every tensor of its architecture in the right shape, as it is or under those names.
bool fits_once_unwrapped(const Context& context, const WeightSet& set);

// The version that wrote the config, unless only the other one's table has the class.
Version deciding_version(const Context& context, const WeightSet& set);

}  // namespace ckpt_doctor::rules
