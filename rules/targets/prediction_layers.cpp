#include "analysis/architecture/skipped.hpp"
#include "analysis/context/adapters.hpp"
#include "analysis/context/language_model.hpp"
#include "analysis/weights/rewriting.hpp"
#include "formats/json/json.hpp"
#include "rules/targets/checks.hpp"

namespace ckpt_doctor::rules::unsupported_by_target {
namespace {

std::vector<const Tensor*> prediction_tensors(const std::vector<const Tensor*>& tensors, const Json& config) {
  return filtered(tensors, [&](const Tensor* one) { return architecture::is_of_prediction_layer(one->name, config); });
}

// Such a layer only drafts tokens, which the model then confirms. So the base's changes no output.
std::optional<Fix> copying_from_base(const Context& context, const WeightSet& model) {
  const WeightSet* base = context.settings.base.is_named ? base_weights(context) : nullptr;
  if (base == nullptr || audit_of(context, model).has_packed_weights) return std::nullopt;
  const Json& config = context.checkpoint.config();
  const std::vector<const Tensor*> all = base->tensors();
  const std::vector<const Tensor*> lent = prediction_tensors(all, config);
  const auto fits = [&](const Tensor* tensor) {
    const Tensor* own = context.tensors(model).find(tensor->name);
    return is_plain_float(tensor->dtype) && (architecture::is_of_prediction_layer(tensor->name, config) ||
                                             (own != nullptr && own->shape() == tensor->shape()));
  };
  if (lent.empty() || !std::ranges::all_of(all, fits)) return std::nullopt;
  return rewriting(context, model,
                   fmt::format("copy the {} of those layers from the base", count_of(lent.size(), "tensor")),
                   {edit::Replace{model.id, transformed(lent, [](const Tensor* tensor) { return *tensor; })}});
}

}  // namespace

void check_prediction_layers(const Context& context, const WeightSet& model, const Target& target, Findings& findings) {
  const Json& config = context.checkpoint.config();
  const TargetClass& entry = target.entry.value();
  std::string pointer;
  std::string flag = entry.cell("always-predicts");
  for (const Strings& field : entry.rows("counts")) {
    for (const std::string& level : {std::string(), decoder_pointer(config)}) {
      if (json::find_unsigned(config, fmt::format("{}/{}", level, field.at(0))) <= 0) continue;
      pointer = fmt::format("{}/{}", level, field[0]);
      flag = field.size() > 1 ? field[1] : "";
    }
  }
  if ((pointer.empty() && !entry.has("always-predicts")) ||
      !prediction_tensors(context.tensors(model).all(), config).empty())
    return;
  Finding& finding =
      pointer.empty()
          ? add_refusal(findings, *target.loader, model.name(),
                        "{}'s converter expects the prediction layer of {}, which is not stored", target.name(),
                        target.class_name)
          : add_refusal(findings, *target.loader, config_name(),
                        "config.json counts a prediction layer in {}, and none is stored", base_name(pointer));
  if (!pointer.empty()) finding.details = {"The converter succeeds, and llama.cpp b9222 then refuses the result."};
  finding.fix = copying_from_base(context, model);
  if (!finding.fix && !entry.has("always-predicts"))
    finding.fix = Fix{"set the count to 0", {edit::SetJson{config_name(), pointer, "0"}}};
  if (!finding.fix) finding.help = fmt::format("convert with {}, or copy the layer with --fix --base DIR", flag);
}

}  // namespace ckpt_doctor::rules::unsupported_by_target
