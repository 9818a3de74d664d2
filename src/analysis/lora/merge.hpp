#pragma once

#include <optional>
#include <string>
#include <vector>

#include "analysis/lora/fit.hpp"
#include "model/edit.hpp"

namespace ckpt_doctor::lora {

// One weight with its update: before, after in float32, and after as it will be written.
struct UpdatedWeight {
  Tensor before;
  Tensor exact;
  Tensor written;
};

// The edits that turn a base into the adapted model.
struct Merge {
  std::string refusal;  // why that cannot be done exactly; the rest is then empty
  std::vector<Edit> edits{};
  std::vector<UpdatedWeight> updated{};
  Strings remarks{};  // on what else changes
};

// The share of the update that the written weights have, from 0 to 1. Nothing when the update is zero.
std::optional<double> surviving_share_of(const Merge& merge);
// Below this share, the result is more the base than the model that was trained.
inline constexpr double least_surviving_share = 0.5;

// Why the config rules out an exact merge, whatever the base; empty when it does not.
std::string obstacle_to_merge(const Config& config);

// The base's tensors are those of the set with the id `set`, under the names that they have there.
Merge plan_merge(const Fit& fit, const Config& config, const Json& base_config, int set, std::optional<DType> dtype);

}  // namespace ckpt_doctor::lora
