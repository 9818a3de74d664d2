#include "analysis/context/affected_loaders.hpp"
#include "analysis/weights/rivals.hpp"
#include "analysis/weights/soundness.hpp"
#include "engine/rule.hpp"

namespace ckpt_doctor::rules::zero_size_tensor {
namespace {

// Sets of the placeholders' own format are weighed by the layout rules; this is about a pickle that they hide.
void offer_hidden_set(const Context& context, const WeightSet& set, Finding& finding) {
  std::vector<const WeightSet*> rivals = RivalSets::rivals_among(context.checkpoint, set.library, set.format);
  const auto is_sound = [&](const WeightSet* rival) { return flaw_of(context, *rival).empty(); };
  if (set.format != Format::safetensors || !contains(rivals, &set) || std::ranges::any_of(rivals, is_sound)) return;
  for (const WeightSet* pickle : RivalSets::rivals_among(context.checkpoint, set.library, Format::pickle))
    rivals.push_back(pickle);
  if (std::ranges::any_of(rivals, is_sound)) RivalSets(context, rivals).conclude(finding);
}

void check(const Context& context, Findings& findings) {
  const Checkpoint& checkpoint = context.checkpoint;
  for (const WeightSet& set : checkpoint.sets) {
    if (set.layout == Layout::distributed) continue;
    const std::vector<const Tensor*> empty = placeholders(context, set);
    if (empty.empty() || !partial_tensors(context, set).empty()) continue;
    Finding& finding = findings.add(severity_of_damage(context, set), set.name(), "{}: {} empty", describe(set),
                                    count_is(empty.size(), "weight"));
    finding.list_tensors(names_of(empty), shapes_of(empty));
    finding.details.emplace_back("A DeepSpeed ZeRO-3 rank saved without gathering its parameters.");
    offer_hidden_set(context, set, finding);

    const WeightSet* primary = primary_set(checkpoint, set.library);
    if (set.format == Format::pickle && set.variant.empty() && primary != nullptr &&
        primary->format == Format::safetensors && flaw_of(context, *primary).empty()) {
      finding.fix =
          Fix{moving_to_backup(describe(set)), {edit::RemoveSet{set.id, holds_other_values(context, set, *primary)}}};
    }
    const auto may_hold_values = [&](const WeightSet& other) {
      return other.library == set.library && (other.distribution || flaw_of(context, other).empty());
    };
    if (std::ranges::none_of(checkpoint.sets, may_hold_values)) {
      finding.details.emplace_back(
          "Their values are not in this folder. If the run's global_step folder survives, copy it and `latest` here.");
      finding.help =
          "call accelerator.get_state_dict(model) on every rank and save it on the main process, or set "
          "stage3_gather_16bit_weights_on_model_save";
    }
  }
}

}  // namespace

Rule rule() {
  return {
      .name = "zero-size-tensor",
      .stage = Stage::files,
      .concern = Concern::placeholders,
      .summary = "Weights are empty placeholders.",
      .explanation =
          "Under DeepSpeed ZeRO-3 each rank holds only a slice of every parameter, and the model's own tensors "
          "are emptied to shape [0], or [1] in older versions. Saving them writes the names without the values. "
          "Scalars, marker tensors and weights that the architecture leaves empty are fine.",
      .cause =
          "The parameters were not gathered before the save. Call `accelerator.get_state_dict(model)` on every "
          "rank, and `save_pretrained(state_dict=...)` on the main process only; with Trainer, set "
          "`stage3_gather_16bit_weights_on_model_save` and call `trainer.save_model()` on every rank.",
      .advice = "go back to the trainer's rank files, or to an earlier checkpoint",
      .repair =
          "If the folder holds a complete set, or the rank files, the placeholders are moved to the backup folder. "
          "Otherwise the values are not here, and there is no repair.",
      .messages = {"Trying to set a tensor of shape torch.Size([0])", "copying a param with shape torch.Size([0])",
                   "ckpt: torch.Size([0])", "'weight' must be 2-D", "size mismatch - ckpt: torch.Size([0]) vs model",
                   "size mismatch - ckpt: torch.Size([1]) vs model", "copying a param with shape torch.Size([1]) from"},
      .check = check,
  };
}

}  // namespace ckpt_doctor::rules::zero_size_tensor
