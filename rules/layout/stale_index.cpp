#include "analysis/context/affected_loaders.hpp"
#include "analysis/weights/rivals.hpp"
#include "analysis/weights/soundness.hpp"
#include "engine/rule.hpp"

namespace ckpt_doctor::rules::stale_index {
namespace {

void check(const Context& context, Findings& findings) {
  for (const WeightSet& set : context.checkpoint.sets) {
    if (!set.index || !is_bare_index(set) || !set.variant.empty()) continue;
    const auto rivals = RivalSets::rivals_among(context.checkpoint, set.library, set.format);
    const WeightSet* primary = primary_set(context.checkpoint, set.library);
    const WeightSet* other = rivals.empty() ? primary : rivals[0];
    if (other == nullptr || other == &set) continue;
    const AffectedLoaders affected = loaders_of(context, set);
    Finding& finding =
        findings.add(affected.severity(), set.name(), "{} names no shard that is here; the weights are in {}",
                     set.name(), describe(*other));
    if (!affected.empty())
      finding.details.push_back(fmt::format("Loading follows this index and fails in {}.", affected.text()));
    if (rivals.size() > 1 || !flaw_of(context, *other).empty() ||
        (set.index->json.defect && set.index->json.defect->kind == Defect::Kind::unreadable))
      continue;
    if (other->layout != Layout::loose_shards) {
      finding.fix = Fix{moving_to_backup("the index"), {edit::RemoveSet{set.id}}};
    } else if (finding.tensors = lost_from_index(context, *set.index, *other); finding.tensors.empty()) {
      finding.fix = Fix{"rebuild the index from the shards that are here", {edit::RebuildIndex{other->id, set.id}}};
    } else {
      finding.details.push_back("Those shards lack " + summarize_names(finding.tensors));
    }
  }
}

}  // namespace

Rule rule() {
  return {
      .name = "stale-index",
      .stage = Stage::layout,
      .summary = "An index names only shards that are not there, beside the weights of another save.",
      .explanation =
          "Loaders that start from the index fail. transformers does not look at it when there is a single file, "
          "which hides the fault until vLLM or diffusers meets it.",
      .cause =
          "Saving whole over a sharded save deletes the shards and leaves their index; or the index was copied "
          "from a save with another shard count. Save into an empty folder.",
      .repair =
          "Beside a usable single file the index is moved to the backup folder. Beside a whole series of shards that "
          "holds its tensors, it is rebuilt.",
      .messages = {"No such file or directory*-of-0*.safetensors", "Cannot find any model weights with"},
      .check = check,
  };
}

}  // namespace ckpt_doctor::rules::stale_index
