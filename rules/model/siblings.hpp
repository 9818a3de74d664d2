#pragma once

#include "engine/context.hpp"
#include "rules/model/layer_counts.hpp"

namespace ckpt_doctor::rules {

// What can be said without the architecture, by comparing layers or experts with each other and with the config's
// count.
struct OddSiblings {
  Strings absent_members;  // "model.layers.3"
  Strings absent_tensors;
  Strings odd_shapes;
  std::optional<WrongDepth> wrong_depth;
};

OddSiblings compare_siblings(const Context& context, const WeightSet& set);

}  // namespace ckpt_doctor::rules
