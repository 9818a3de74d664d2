#pragma once

#include "analysis/context/context.hpp"

namespace ckpt_doctor::rules {

// Numbered files that together hold the model of config.json.
struct Gathering {
  const ShardSeries* series = nullptr;
  std::vector<Edit> edits;
  bool is_confirmed = false;  // by the architecture, which finds each of its tensors there
  Strings lost;               // what it does not find
};

// One for each series of the folder that may be that model, in the order of their names.
std::vector<Gathering> gatherings_of(const Context& context);

}  // namespace ckpt_doctor::rules
