#include "api/merge_plan.hpp"

#include <nlohmann/json.hpp>

#include "analysis/context/adapters.hpp"
#include "analysis/loaders/module_names.hpp"
#include "analysis/weights/rewriting.hpp"

namespace ckpt_doctor {

MergePlan plan_merge_into(const Checkpoint& model, const Checkpoint& adapter, const Settings& settings) {
  const auto refuse = [&](const std::string& why) { fail("{} cannot be merged: {}", adapter.folder->path, why); };
  const Context context(adapter, settings);
  const WeightSet* weights = primary_set(adapter, Library::peft);
  if (const std::string obstacle = lora::obstacle_to_merge(lora::Config(adapter)); !obstacle.empty()) refuse(obstacle);
  // The rules that the user leaves out do not change what can be computed.
  if (weights == nullptr || !weights->is_intact()) refuse("its weights cannot be read whole");
  for (const WeightFile& file : adapter.folder->other_pickles) {
    // LLaVA's trainer writes this file even when it has no tensor to put in it.
    const auto is_tensor = [](const PickleUse& use) { return has(use.name, "_rebuild_"); };
    if (file.name == "non_lora_trainables.bin" && std::ranges::any_of(file.globals(), is_tensor))
      refuse(file.name + " holds trained weights that are no part of the adapter; merge with the trainer's script");
  }
  const LoraView& lora = lora_of(context, *weights);
  if (!lora.config.json.contains("lora_alpha"))
    refuse("adapter_config.json has no lora_alpha; set it to the run's, or to 8 as PEFT would");
  if (!lora.adapter.unknown.empty())
    refuse(fmt::format("{} is no tensor of a plain LoRA", lora.adapter.unknown[0]->name));
  const lora::Fit& fit = lora.fits.value().best;
  const WeightSet& set = model.sets[0];
  lora::Merge merge = lora::plan_merge(fit, lora.config, model.config(), set.id, settings.dtype);
  if (!merge.refusal.empty()) refuse(merge.refusal);
  if (fit.placements.size() != lora.adapter.modules.size()) refuse("a module lacks lora_A or lora_B");
  if (!rules::can_be_rewritten(Context(model, settings), set))
    refuse(set.name() + " cannot be converted to safetensors");
  Strings unused;
  for (const Tensor* tensor : lora.adapter.others) {
    if (!tensor->name.starts_with(peft_prefix)) unused.emplace_back(tensor->name);
  }
  return {std::move(merge), std::move(unused)};
}

}  // namespace ckpt_doctor
