#include <set>

#include "analysis/context/audits.hpp"
#include "analysis/loaders/module_names.hpp"
#include "analysis/weights/misnaming.hpp"
#include "analysis/weights/rewriting.hpp"
#include "analysis/weights/soundness.hpp"
#include "analysis/weights/ties.hpp"
#include "analysis/weights/unwrapping.hpp"
#include "engine/rule.hpp"
#include "rules/adapter/unmerged.hpp"
#include "rules/pickle/training_file.hpp"

namespace ckpt_doctor::rules::wrapper_prefix {
namespace {

Strings removed_segments(const Strings& before, const Strings& after) {
  std::set<std::string> segments;
  std::set<std::string_view> starts;
  for (std::size_t i = 0; i < before.size(); ++i) {
    // Most names lose the same start.
    const std::string_view start = std::string_view(before[i]).substr(0, before[i].size() - after[i].size());
    if (before[i].ends_with(after[i]) && !starts.insert(start).second) continue;
    const auto old = split(before[i], '.');
    const auto kept = split(after[i], '.');
    std::string removed;
    auto next = kept.rbegin();
    for (auto segment = old.rbegin(); segment != old.rend(); ++segment) {
      if (next != kept.rend() && *next == *segment) {
        ++next;
        if (!removed.empty()) segments.insert("`" + std::exchange(removed, "") + "`");
      } else {
        removed.insert(0, std::string(*segment) + ".");
      }
    }
    if (!removed.empty()) segments.insert("`" + removed + "`");
  }
  return {segments.begin(), segments.end()};
}

// Whether a start that was taken for a wrapper's is a part of the model, or stands in place of one.
bool is_rather_misnamed(const Context& context, const WeightSet& set, const Strings& before, const Strings& after) {
  const auto loses_only_wrappers = [](const std::string& name, const std::string& unwrapped) {
    return name == unwrapped || may_be_wrapped(name);
  };
  if (std::ranges::equal(before, after, loses_only_wrappers) || has_spare_prefix(context, set)) return false;
  const auto misnaming = find_misnaming(context, set, writer_version(context));
  if (!misnaming || !misnaming->is_whole || !misnaming->ambiguity.empty() || misnaming->names == after) return false;
  return misnaming->guesses.empty() || !is_complete(audit_renamed(context, set, after));
}

void check_set(const Context& context, const WeightSet& set, Findings& findings) {
  const auto [after, guess] = unwrapped_names(context, set);
  const Strings before = names_of(context.tensors(set).all());
  Strings wrapped;
  for (std::size_t i = 0; i < before.size(); ++i) {
    if (before[i] != after[i]) wrapped.push_back(before[i]);
  }
  if (wrapped.empty() || is_rather_misnamed(context, set, before, after)) return;
  const std::string segments = listing(removed_segments(before, after));
  const Severity severity = set.library == Library::none ? Severity::warning : Severity::error;
  Finding& finding = findings.add(severity, set.name(), "{}: a training wrapper left {} in {}", describe(set), segments,
                                  count_of(wrapped.size(), "name"));
  finding.list_tensors(std::move(wrapped),
                       has_spare_prefix(context, set)
                           ? "Not every loader finds them."
                           : "Loaders do not find them, and leave those weights at their initial values.");
  const auto rename = rename_to(context, set, after);
  if (std::ranges::any_of(before, [](const auto& name) { return is_lora_tensor(name) || has(name, ".base_layer."); })) {
    finding.details.emplace_back(
        "The weights hold an unmerged LoRA. Without the prefix the base model would load, and the fine-tune be lost.");
    if (!holds_unmerged_lora(context, set))
      finding.help = "load the state dict into the PEFT model, call merge_and_unload(), and save the result";
  } else if (!rename) {
    finding.details.emplace_back("Without the prefix, two tensors would have the same name.");
    finding.help = "load the wrapped model, and save the unwrapped one";
  } else {
    std::vector<Edit> edits{*rename};
    // Under the prefix, a consolidation could not tell the tied names.
    if (set.distribution) edits.emplace_back(edit::Drop{set.id, droppable_aliases(context, set, after)});
    finding.fix = renaming(context, set, "take " + segments + " out of the names", std::move(edits));
    if (finding.fix && !guess.empty()) finding.fix->assume(guess);
  }
}

void check(const Context& context, const WeightSet& set, Findings& findings) {
  const std::vector<const Tensor*>& tensors = context.tensors(set).all();
  if (set.library == Library::peft || tensors.empty()) return;
  if (set.library == Library::none && check_against_config_beside(context, set, findings)) return;
  const Audit& audit = audit_of(context, set, deciding_version(context, set));
  const bool is_suspect =
      is_decided(audit)
          ? !audit.unexpected.empty() || has_spare_prefix(context, set)
          : std::ranges::any_of(tensors, [](const Tensor* tensor) { return may_be_wrapped(tensor->name); });
  const bool is_lone_adapter = set.library == Library::none && std::ranges::any_of(tensors, [](const Tensor* tensor) {
                                 return has(tensor->name, "lora");
                               });
  if (is_suspect && !is_lone_adapter) check_set(context, set, findings);
  if (set.library == Library::none && findings.found.empty()) check_attribute_prefix(context, set, findings);
}

}  // namespace

Rule rule() {
  return {
      .name = "wrapper-prefix",
      .stage = Stage::tensors,
      .summary = "Tensor names carry the segments of a training wrapper.",
      .explanation =
          "Loaders find none of the names that they expect, and leave the model at its initial values with only a log "
          "line. The segments are `module`, `_orig_mod`, `_fsdp_wrapped_module`, `_checkpoint_wrapped_module`, "
          "`pretrained_model` and `base_model.model`, and any other prefix that the architecture shows to be foreign. "
          "A real submodule called `module` stays.",
      .cause =
          "The model was saved while wrapped by DistributedDataParallel, torch.compile, FSDP, activation "
          "checkpointing, TRL or PEFT. Save `accelerator.unwrap_model(model, keep_torch_compile=False)`, and call "
          "`merge_and_unload()` on a PEFT model first.",
      .advice = "unwrap the model, and save it again",
      .repair =
          "The segments are taken out, in the shards and the index together. That is refused if two names would "
          "collide, or if the weights hold an unmerged LoRA, which would be silently lost. It is unsafe for a class "
          "that the table lacks, unless the segment is one that no model uses, and for a file that holds the model "
          "under two prefixes. A training file that you name, such as Lightning's `last.ckpt`, is compared with the "
          "config.json beside it. `--output` then copies the config and the tokenizer too.",
      .messages = {"Unexpected key(s) in state_dict:*\"module.", "_orig_mod.", "_fsdp_wrapped_module.",
                   "_checkpoint_wrapped_module.", "were not used when initializing*'module.",
                   "were not used when initializing*'base_model.model."},
      .check = on_primary_sets(check),
  };
}

}  // namespace ckpt_doctor::rules::wrapper_prefix
