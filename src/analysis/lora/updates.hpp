#pragma once

#include <vector>

#include "analysis/lora/fit.hpp"
#include "values/low_rank.hpp"

namespace ckpt_doctor::lora {

// A placement's update of each tensor that its parameter is stored as: one, or a part of each expert.
std::vector<std::pair<const Parameter*, LowRankUpdate>> updates_of(const Placement& placement, const Fit& fit,
                                                                   const Config& config);

// Sums over a sample of the rows of some weights, of two changes from the same values.
struct ChangeSample {
  double wanted = 0;    // the squares of one change
  double found = 0;     // the squares of the other
  double products = 0;  // of the two
  double values = 0;    // the squares of the values that both start from

  static constexpr std::uint64_t length = 16 << 10;

  // Adds the changes from `before` to each of the other two, in that many elements from `first` on, or in the middle.
  void add(const Tensor& before, const Tensor& with_wanted, const Tensor& with_found,
           std::optional<std::uint64_t> first = {});
  // One minus the length of the difference between the changes, relative to that of the wanted one.
  [[nodiscard]] double agreement() const;
};

}  // namespace ckpt_doctor::lora
