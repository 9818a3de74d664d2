#include "analysis/architecture/audit.hpp"
#include "analysis/loaders/module_names.hpp"
#include "analysis/weights/rewriting.hpp"
#include "engine/rule.hpp"
#include "formats/json/json.hpp"
#include "rules/adapter/lora_files.hpp"

namespace ckpt_doctor::rules::adapter_keys {
namespace {

enum class SecondPrefix { real, doubtful, wrapper };

// A module that holds a Llama as `self.base_model` gives names that begin as if PEFT had wrapped it twice. No class of
// transformers can have such a part, since `base_model` is a property there.
SecondPrefix judge_second_prefix(const Json& adapter_config, std::string_view rest) {
  if (const auto base = json::find_string(adapter_config, "/auto_mapping/base_model_class")) {
    const bool is_wrapper = base->starts_with("Peft") || architecture::is_known_class(*base);
    return is_wrapper ? SecondPrefix::wrapper : SecondPrefix::real;
  }
  // Under such a part the prefix would have used up the model's own `model.`, and its layers would follow at once.
  const bool starts_at_top = is_one_of(first_segment(rest), {"model", "transformer", "gpt_neox", "bert", "roberta"});
  return starts_at_top && json::find_string(adapter_config, "/task_type") ? SecondPrefix::wrapper
                                                                          : SecondPrefix::doubtful;
}

std::string with_one_prefix(std::string name) {
  while (name.starts_with(std::string(peft_prefix).append(peft_prefix))) name.erase(0, peft_prefix.size());
  return name;
}

// Each other kind of adapter has names of its own, so only what no kind has is known to be wrong.
void check_other_kind(const WeightSet& adapter, const Strings& names, const std::string& kind, Findings& findings) {
  findings.unchecked(Aspect::layout, fmt::format("{} tensor names are only searched for wrappers", kind));
  Strings wrapped = filtered(names, [](const std::string& name) {
    return name.starts_with("module.") || without_wrappers(name, Unwrapping::certain) != name;
  });
  if (wrapped.empty()) return;
  Finding& finding = findings.add(Severity::error, adapter.name(), "{}: a training wrapper left its mark in {}",
                                  adapter.name(), count_of(wrapped.size(), "name"));
  finding.details = {"stored: " + wrapped[0]};
  finding.tensors = std::move(wrapped);
  finding.help = "load the state dict into the wrapped model, unwrap it, and call save_pretrained";
}

void check(const Context& context, const WeightSet& adapter, Findings& findings) {
  const Strings before = names_of(context.tensors(adapter).all());
  const Json& adapter_config = context.checkpoint.adapter_config();
  if (const std::string kind = json::find_string(adapter_config, "/peft_type").value_or("LORA"); kind != "LORA")
    return check_other_kind(adapter, before, kind, findings);
  if (std::ranges::none_of(before, is_lora_tensor)) return;
  Strings after;
  for (const std::string& name : before) {
    after.push_back(saved_adapter_name(name));
    // TRL keeps its value head beside the adapter, outside the prefix.
    const bool is_value_head = !is_lora_tensor(name) && first_segment(name) == "v_head";
    // With bias="all", PEFT itself saves the biases of modules_to_save a second time.
    const bool is_spare_bias =
        name.ends_with(".bias") && has(name, ".modules_to_save.") && context.tensors(adapter).contains(after.back());
    if (is_value_head || is_spare_bias) after.back() = name;
  }
  const std::string typical = *std::ranges::find_if(after, is_lora_tensor);
  const bool is_otherwise_right = after == before;
  const SecondPrefix second =
      with_one_prefix(typical) == typical
          ? SecondPrefix::real
          : judge_second_prefix(adapter_config, with_one_prefix(typical).substr(peft_prefix.size()));
  Strings wrong;
  Strings wanted;
  for (std::size_t i = 0; i < before.size(); ++i) {
    if (second != SecondPrefix::real) after[i] = with_one_prefix(after[i]);
    if (after[i] == before[i]) continue;
    wrong.push_back(before[i]);
    wanted.push_back(after[i]);
  }
  if (wrong.empty()) return;

  const bool may_be_right = is_otherwise_right && second == SecondPrefix::doubtful;
  Finding& finding =
      findings.add(may_be_right ? Severity::warning : Severity::error, adapter.name(), "{}: PEFT {} not find {}",
                   adapter.name(), may_be_right ? "may" : "does", count_of(wrong.size(), "tensor"));
  finding.tensors = wrong;
  finding.details = {"stored: " + wrong[0], "wanted: " + wanted[0]};
  const auto is_saved_module = [](const std::string& name) { return has(name, ".modules_to_save."); };
  if (json::find_flag(adapter_config, "/ensure_weight_tying") == true && std::ranges::any_of(wrong, is_saved_module)) {
    finding.help = "PEFT also wants the tied head, which only it can name: load the state dict there, and save again";
  } else if (const auto rename = rename_to(context, adapter, after)) {
    finding.fix = renaming(context, adapter, "rename them", {*rename});
    if (finding.fix && second == SecondPrefix::doubtful)
      finding.fix->assume("PEFT wrapped the model twice, and the model has no part of its own named `base_model`");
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
          "`.default.` in it. Otherwise it warns, loads nothing, and the adapter has no effect. PEFT 0.22 puts up with "
          "`.default.`, which 0.18 does not. Adapters other than LoRA are only searched for the names of training "
          "wrappers. In the LoRA file of a diffusion model, diffusers wants a component such as `unet.` or kohya's "
          "`lora_unet_`, and then the module's own path.",
      .cause =
          "The raw state dict was saved, or the model was wrapped by PEFT twice, or by torch.compile. Call "
          "`save_pretrained` on the PEFT model.",
      .repair =
          "The tensors are renamed, unless two would collide, as when the file holds several adapters. A second prefix "
          "may be the path of a real module: it stays when adapter_config.json names a class of the user's own, and "
          "its removal is unsafe when nothing tells.",
      .messages = {"Found missing adapter keys", "Loading adapter weights from*led to unexpected keys",
                   "No LoRA keys associated to", "Target modules {'module.", "Target modules {'_orig_mod."},
      .check = both(on_adapter(check), on_lora_files(check_lora_names)),
  };
}

}  // namespace ckpt_doctor::rules::adapter_keys
