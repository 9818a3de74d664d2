#pragma once

#include "analysis/context/audits.hpp"

namespace ckpt_doctor::rules {

// Tensors that a class misses, and that are stored under other names.
struct Misnaming {
  Strings names;          // for all the set's tensors, in their order
  Strings stored;         // those that change
  Strings supplied;       // what the class then no longer misses
  bool is_whole = false;  // it then misses nothing
  Strings patterns;
  Strings guesses;
  std::string ambiguity;  // a sentence, if another mapping fits as well
};

// Nothing unless the class gains from the new names, and the other version of transformers loses nothing.
std::optional<Misnaming> find_misnaming(const Context& context, const WeightSet& set, Version version);

}  // namespace ckpt_doctor::rules
