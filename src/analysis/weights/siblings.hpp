#pragma once

#include "analysis/weights/stacks.hpp"
#include "model/json_file.hpp"
#include "model/model.hpp"

namespace ckpt_doctor::rules {

// What can be said without the architecture, by comparing layers or experts with each other and with the config.
OddLayers compare_siblings(const Json& config, const Stacks& stacks);

}  // namespace ckpt_doctor::rules
