#include "analysis/context/affected_loaders.hpp"
#include "analysis/weights/rivals.hpp"
#include "analysis/weights/soundness.hpp"
#include "engine/rule.hpp"

namespace ckpt_doctor::rules::orphan_shard {
namespace {

void check_whole_series(const Context& context, const WeightSet& loose, const std::vector<const WeightSet*>& rivals,
                        Findings& findings) {
  const RivalSets comparison(context, rivals);
  const bool is_leftover = comparison.winner() != nullptr && comparison.winner()->layout != Layout::loose_shards &&
                           !loaders_merging(context, *comparison.winner(), loose.name()).has_target;
  Finding& finding =
      findings.add(is_leftover ? Severity::warning : Severity::error, loose.name(),
                   "{} is the first of {} that no index lists", loose.name(), count_of(loose.files.size(), "shard"));
  comparison.conclude(finding);
}

void check_part_of_series(const Context& context, const WeightSet& loose, const WeightSet& model, Findings& findings) {
  const Strings files = loose.present_files();
  Finding& finding =
      findings.add(Severity::warning, loose.name(), "{}: left from another save, and in no index", listing(files, 2));
  // A loader that globs takes any safetensors before a pickle.
  const AffectedLoaders misled =
      model.format == loose.format ? loaders_merging(context, model, loose.name()) : loaders_of(context, loose);
  if (misled.has_target) {
    finding.severity = Severity::error;
    finding.details.push_back(fmt::format("It is loaded as part of the model by {}.", misled.text()));
  }
  finding.tensors = names_of_its_own(context, loose, model);
  if (!finding.tensors.empty()) {
    finding.details.push_back("This may be the only copy of " + summarize_names(finding.tensors));
    finding.help = "move it away yourself if the model does not need those tensors";
  } else if (!is_unknown(loose) && flaw_of(context, model).empty()) {
    finding.details.push_back(fmt::format("Every name in it is also in {}.", describe(model)));
    finding.fix = Fix{moving_to_backup(listing(files, 2)),
                      {edit::RemoveSet{loose.id, holds_other_values(context, loose, model)}}};
    // Safetensors are usually the later save, so this may be all that has arrived of it.
    if (loose.format < model.format && holds_other_values(context, loose, model))
      finding.fix->assume(
          fmt::format("{} is the model, though this part of another save has other values", describe(model)));
  }
}

void check(const Context& context, Findings& findings) {
  for (const WeightSet& set : context.checkpoint.sets) {
    if (set.layout != Layout::loose_shards || !set.variant.empty()) continue;
    const auto rivals = RivalSets::rivals_among(context.checkpoint, set.library, set.format);
    const WeightSet* primary = primary_set(context.checkpoint, set.library);
    if (contains(rivals, &set)) {
      if (rivals.size() > 1) check_whole_series(context, set, rivals, findings);
    } else if (rivals.size() == 1) {
      check_part_of_series(context, set, *rivals[0], findings);
    } else if (rivals.empty() && primary != nullptr && primary->format != set.format && primary->variant.empty()) {
      check_part_of_series(context, set, *primary, findings);
    }
  }
}

}  // namespace

Rule rule() {
  return {
      .name = "orphan-shard",
      .stage = Stage::layout,
      .summary = "Shards lie beside the model, and no index names them.",
      .explanation =
          "They are left from another save. Loaders that read every matching file mix them into the model, and a "
          "whole second set may be the fine-tune, copied over its base, whose index still loads the base.",
      .cause = "A save with another shard count, or a copy, went into a folder that was not empty.",
      .repair =
          "Part of a series is moved to the backup folder when the model has all its names; one with names of its own "
          "may be their only copy, and stays. A whole set is moved to the backup folder if it is broken or holds the "
          "same values, and otherwise needs `--keep FILE`.",
      .check = check,
  };
}

}  // namespace ckpt_doctor::rules::orphan_shard
