#include "analysis/context/affected_loaders.hpp"
#include "analysis/weights/rivals.hpp"
#include "analysis/weights/soundness.hpp"
#include "engine/rule.hpp"
#include "rules/adapter/unmerged.hpp"

namespace ckpt_doctor::rules::stray_adapter {
namespace {

Fix keeping_only(const Context& context, Library kept) {
  const Library other = kept == Library::peft ? Library::transformers : Library::peft;
  Fix fix{moving_to_backup(kept == Library::peft ? "the full weights" : "the adapter's files"), {}};
  for (const WeightSet* set : context.checkpoint.candidates(other))
    fix.edits.emplace_back(edit::RemoveSet{set->id, true});
  if (other == Library::peft && context.checkpoint.has_config(Library::peft))
    fix.edits.emplace_back(edit::RemoveJson{config_name(Library::peft)});
  return fix;
}

void check(const Context& context, Findings& findings) {
  const WeightSet* model = primary_set(context.checkpoint, Library::transformers);
  const WeightSet* adapter = primary_set(context.checkpoint, Library::peft);
  const bool has_config = context.checkpoint.has_config(Library::peft);
  if (model == nullptr || (adapter == nullptr && !has_config)) return;
  // The config is then the one that unmerged-adapter needs.
  if (adapter == nullptr && holds_unmerged_lora(context, *model)) return;
  const std::string file = has_config ? config_name(Library::peft) : adapter->name();
  const bool is_merged_in =
      adapter != nullptr &&
      loaders_merging(context, *model, adapter->files.empty() ? file : adapter->files[0].name).has_target;
  Finding& finding = findings.add(has_config || is_merged_in ? Severity::error : Severity::warning, file,
                                  "{} lies beside the full weights in {}", file, model->name());
  finding.details.emplace_back(
      has_config
          ? "With PEFT installed, transformers 4 ignores those weights and loads the adapter's base model instead."
          : "transformers ignores it. vLLM loads every safetensors file of a folder that has no index.");
  finding.are_choices_comparable = false;
  for (const WeightSet* set : {model, adapter}) {
    if (set == nullptr || !flaw_of(context, *set).empty()) continue;
    if (finding.blocks_repair) finding.choices.push_back(set->name());
    if (is_kept(context, *set)) finding.fix = keeping_only(context, set->library);
  }
}

}  // namespace

Rule rule() {
  return {
      .name = "stray-adapter",
      .stage = Stage::layout,
      .summary = "Adapter files lie beside full weights.",
      .explanation =
          "With PEFT installed, transformers 4 sees adapter_config.json, ignores the weights in the folder, and "
          "applies the adapter to `base_model_name_or_path`. transformers 5 keeps the local weights and applies "
          "the adapter to them, a second time if they are already merged.",
      .cause = "A merged model was saved into its adapter's folder. Save it into an empty one.",
      .repair =
          "`--keep FILE` says whether the full model or the adapter is meant, and the other is moved to the backup "
          "folder.",
      .check = check,
  };
}

}  // namespace ckpt_doctor::rules::stray_adapter
