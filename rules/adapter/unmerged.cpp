#include "rules/adapter/unmerged.hpp"

#include <nlohmann/json.hpp>

#include "analysis/context/audits.hpp"
#include "analysis/loaders/module_names.hpp"
#include "analysis/weights/unwrapping.hpp"

namespace ckpt_doctor::rules {

bool holds_unmerged_lora(const Context& context, const WeightSet& model) {
  if (!model.is_intact()) return false;
  const TensorLookup& tensors = context.tensors(model);
  const auto example =
      std::ranges::find_if(tensors.all(), [](const Tensor* tensor) { return is_lora_tensor(tensor->name); });
  // An adapter alone may hold the embedding and the head whole, but no layer.
  const auto is_of_layer = [](const Tensor* tensor) {
    return tensor->shape().size() > 1 && !is_lora_tensor(tensor->name) && is_in_numbered_module(tensor->name);
  };
  if (example == tensors.all().end() || std::ranges::none_of(tensors.all(), is_of_layer)) return false;
  if (has((*example)->name, peft_prefix)) return true;
  const Audit& audit = audit_of(context, model, deciding_version(context, model));
  if (!is_decided(audit)) return !context.checkpoint.config().contains("auto_map") && has((*example)->name, ".default");
  return std::ranges::any_of(audit.unexpected,
                             [&](const auto& extra) { return tensors.all()[extra.stored] == *example; });
}

}  // namespace ckpt_doctor::rules
