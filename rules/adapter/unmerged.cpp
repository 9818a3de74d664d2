#include "rules/adapter/unmerged.hpp"

#include <nlohmann/json.hpp>

#include "engine/audits.hpp"
#include "loaders/module_names.hpp"
#include "rules/unwrapping.hpp"

namespace ckpt_doctor::rules {

bool holds_unmerged_lora(const Context& context, const WeightSet& model) {
  if (!model.is_intact()) return false;
  const TensorLookup& tensors = context.tensors(model);
  const auto lies_on_weight = [&](const Tensor* tensor) {
    if (!is_lora_tensor(tensor->name) ||
        is_embedding_or_head(tensor->name.substr(0, tensor->name.find(".lora_")) + ".weight"))
      return false;
    const std::string module = tensor->name.substr(0, tensor->name.find(".lora_"));
    return tensors.contains(module + ".base_layer.weight") || tensors.contains(module + ".weight");
  };
  const auto example = std::ranges::find_if(tensors.all(), lies_on_weight);
  if (example == tensors.all().end()) return false;
  if (has((*example)->name, peft_prefix)) return true;
  const Audit& audit = audit_of(context, model, deciding_version(context, model));
  if (!is_decided(audit)) return !context.checkpoint.config().contains("auto_map") && has((*example)->name, ".default");
  return std::ranges::any_of(audit.unexpected,
                             [&](const auto& extra) { return tensors.all()[extra.stored] == *example; });
}

}  // namespace ckpt_doctor::rules
