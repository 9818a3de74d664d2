#pragma once

#include "analysis/weights/stacks.hpp"
#include "model/json_file.hpp"
#include "model/model.hpp"

namespace ckpt_doctor::rules {

// What comparing the layers with each other shows. It needs no table of the architecture.
struct OddLayers {
  std::string too_few;  // a clause that compares their number with the settings
  std::string too_many;
  Strings absent_members;  // "model.layers.3"
  Strings absent_tensors;
  Strings odd_shapes;
};

OddLayers compare_siblings(const Layers& layers);

}  // namespace ckpt_doctor::rules
