#include "ranks/adalora.hpp"

#include <map>
#include <nlohmann/json.hpp>

#include "analysis/loaders/module_names.hpp"
#include "base/error.hpp"
#include "model/names.hpp"
#include "values/compare.hpp"
#include "values/select.hpp"

namespace ckpt_doctor {

std::string prune_ranks(std::vector<Tensor>& tensors, const Json& rank_pattern) {
  std::map<std::string, Tensor*> by_name;
  for (Tensor& tensor : tensors) by_name[tensor.name.str()] = &tensor;
  for (const auto& item : rank_pattern.items()) {
    const std::string module = item.key().substr(0, item.key().rfind(".lora_E"));
    std::vector<bool> mask;
    for (const Json& flag : item.value()) mask.push_back(flag == true);
    std::vector<bool> pruned = mask;
    pruned.flip();
    for (const auto& [matrix, axis] : {std::pair("lora_E", 0U), std::pair("lora_A", 0U), std::pair("lora_B", 1U)}) {
      Tensor* tensor = by_name[fmt::format("{}{}.{}", peft_prefix, module, matrix)];
      const bool fits = tensor != nullptr && !tensor->formula() && is_plain_float(tensor->dtype) &&
                        tensor->shape().size() == 2 && tensor->shape()[axis] == mask.size();
      if (!fits) return fmt::format("rank_pattern does not fit the matrices of {}", module);
      // Training zeroes the singular values that it prunes. Any other would be lost, as with another step's config.
      if (last_segment(tensor->name) == "lora_E" && !holds_only_zeros(select_along(*tensor, axis, pruned)))
        return fmt::format("rank_pattern prunes ranks of {} that are still in use", module);
      *tensor = select_along(std::move(*tensor), axis, mask);
    }
  }
  return "";
}

}  // namespace ckpt_doctor
