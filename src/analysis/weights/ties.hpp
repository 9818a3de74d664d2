#pragma once

#include <map>
#include <string>

#include "analysis/context/context.hpp"

namespace ckpt_doctor::rules {

// Each name that the loader is known to tie to another, with that other: the head with the embedding. Such a name
// need not be stored. `names` stands in for the set's own, as after a renaming.
std::map<std::string, std::string> certain_ties(const Context& context, const WeightSet& set);
std::map<std::string, std::string> certain_ties(const Context& context, const WeightSet& set, const Strings& names);

// The tied names that a repair may leave out, because they are stored with the same bytes as the name they are tied to.
Strings droppable_aliases(const Context& context, const WeightSet& set, const Strings& names);

}  // namespace ckpt_doctor::rules
