#pragma once

#include <optional>
#include <string_view>
#include <unordered_set>
#include <vector>

#include "model/tensor.hpp"

namespace ckpt_doctor::architecture {

// The modules whose weight is stored in a quantizer's form, told from the tensors alone. It points to their names.
class QuantizedModules {
 public:
  explicit QuantizedModules(const std::vector<const Tensor*>& tensors);

  [[nodiscard]] bool empty() const { return modules_.empty(); }
  // The one that holds a tensor, be that its weight, its scales or its bias.
  [[nodiscard]] std::optional<std::string_view> module_of(std::string_view name) const;

 private:
  std::unordered_set<std::string_view> modules_;
};

}  // namespace ckpt_doctor::architecture
