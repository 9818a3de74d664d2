#include "ckpt_doctor/engine/rule.hpp"
#include "ckpt_doctor/formats/json.hpp"
#include "ckpt_doctor/loaders/module_names.hpp"
#include "rewriting.hpp"

namespace ckpt_doctor::rules::adapter_keys {
namespace {

void check(const Context& context, Findings& findings) {
  const WeightSet* adapter = primary_set(context.checkpoint, Family::adapter);
  if (adapter == nullptr || !adapter->is_intact()) return;
  const Strings before = names_of(context.tensors(*adapter).all());
  // Prompt tuning and its kin have names of their own.
  if (std::none_of(before.begin(), before.end(), is_lora_tensor)) return;
  if (json::find_string(context.checkpoint.json("adapter_config.json"), "/peft_type").value_or("LORA") != "LORA")
    return;
  Strings after;
  Strings wrong;
  for (const std::string& name : before) {
    after.push_back(saved_adapter_name(name));
    // TRL keeps its value head beside the adapter, outside the prefix.
    if (!is_lora_tensor(name) && first_segment(name) == "v_head") after.back() = name;
    if (after.back() != name) wrong.push_back(name);
  }
  if (wrong.empty()) return;
  Finding& finding = findings.add(Severity::error, adapter->name(), "{}: PEFT does not find {}", adapter->name(),
                                  count_of(wrong.size(), "tensor"));
  finding.tensors = wrong;
  finding.details = {"stored: " + wrong[0], "wanted: " + saved_adapter_name(wrong[0])};
  if (const auto rename = rename_to(context, *adapter, after)) {
    finding.fix = renaming(context, *adapter, "rename them", {*rename});
  } else {
    finding.help = "the file holds several adapters; load it in PEFT and save each on its own";
  }
}

}  // namespace

Rule rule() {
  return {
      .name = "adapter-keys",
      .stage = Stage::tensors,
      .summary = "An adapter's tensor names are not the ones PEFT looks for.",
      .explanation =
          "PEFT expects `base_model.model.` once at the start of each name, and no adapter name such as "
          "`.default.` in it. Otherwise it warns, loads nothing, and the adapter has no effect.",
      .cause =
          "The raw state dict was saved, or the model was wrapped by PEFT twice, or by torch.compile. Call "
          "`save_pretrained` on the PEFT model.",
      .repair = "The tensors are renamed, unless two would collide, as when the file holds several adapters.",
      .messages = {"Found missing adapter keys", "Loading adapter weights from*led to unexpected keys"},
      .check = check,
  };
}

}  // namespace ckpt_doctor::rules::adapter_keys
