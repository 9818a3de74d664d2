#pragma once

#include "analysis/comparison/comparison.hpp"

namespace ckpt_doctor::comparison {

// Whether a weight that differs from its source is the base with another share of the change.
bool is_explained_by_share(const Measurement& measurement);

// Gives a cause to the weights whose share of the change is wrong. Where the noise hides that of one weight, those of a
// kind are judged together, and then all that are left.
void judge_shares(std::vector<Compared>& weights);

}  // namespace ckpt_doctor::comparison
