#pragma once

#include <string>
#include <vector>

#include "analysis/architecture/schemes.hpp"
#include "model/names.hpp"

namespace ckpt_doctor::architecture {

// Quantized modules that have the same tensors, dtypes and shapes.
struct PackedGroup {
  const Scheme* scheme = nullptr;     // null when none describes them
  std::size_t ending_size = 0;        // of the values' name, after the module's
  std::vector<const Tensor*> beside;  // the first member's companions
  Fit fit;
  std::vector<std::size_t> members;  // their values, as places among all tensors

  [[nodiscard]] std::string module_of(const Tensor& values) const {
    return std::string(values.name.substr(0, values.name.size() - ending_size));
  }
};

using PackedWeights = std::vector<PackedGroup>;

// Finds the quantized weights, and compares each with the schemes of a method. Which of a config's groups or overrides
// applies to a module is not worked out: it is enough that one fits.
PackedWeights find_packed_weights(const TensorLookup& tensors, const std::string& method, const Json& settings);

}  // namespace ckpt_doctor::architecture
