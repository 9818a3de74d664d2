#pragma once

#include "analysis/weights/stacks.hpp"
#include "model/json_file.hpp"

namespace ckpt_doctor::rules {

// What can be said without the architecture, by comparing layers or experts with each other.
struct OddSiblings {
  Strings absent_members;  // "model.layers.3"
  Strings absent_tensors;
  Strings odd_shapes;
};

OddSiblings compare_siblings(const Json& config, const Stacks& stacks);

}  // namespace ckpt_doctor::rules
