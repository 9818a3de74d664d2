#pragma once

#include <string>
#include <vector>

#include "engine/context.hpp"

// What can be told without knowing the architecture, from layers and experts that are numbered alike.
namespace ckpt_doctor::rules {

struct OddSiblings {
  Strings absent_members;  // "model.layers.3", in a gap of the numbering
  Strings absent_tensors;  // which one member lacks and all its siblings have
  Strings odd_shapes;      // tensors of one member whose shape all its siblings contradict
};

// Empty unless the architecture is unknown.
OddSiblings compare_siblings(const Context& context, const WeightSet& set);

}  // namespace ckpt_doctor::rules
