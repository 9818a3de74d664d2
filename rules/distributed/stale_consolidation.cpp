#include "engine/rule.hpp"
#include "rules/distributed/consolidation.hpp"

namespace ckpt_doctor::rules::stale_consolidation {
namespace {

void check(const Context& context, Findings& findings) {
  const Checkpoint& checkpoint = context.checkpoint;
  const WeightSet* ranks = distributed_set(checkpoint);
  const WeightSet* own = ranks != nullptr ? primary_set(checkpoint, ranks->library) : nullptr;
  if (own == nullptr || !own->is_intact() || checkpoint.folder->training.latest_tag.empty()) return;
  const Metadata metadata = own->files[0].metadata.value_or(Metadata());
  const auto recorded = metadata.find(std::string(tag_metadata_key));
  if (recorded == metadata.end() || recorded->second == checkpoint.folder->training.latest_tag) return;
  Finding& finding =
      findings.add(Severity::error, own->name(), "{} was consolidated from {}, and `{}` now names {}", own->name(),
                   recorded->second, ranks->distribution.value().tracker, checkpoint.folder->training.latest_tag);
  if (!missing_rank_files(context, *ranks).empty()) return;
  offer_consolidation(context, *ranks, finding);
  if (finding.fix && !contains(checkpoint.folder->training.names, recorded->second))
    finding.fix->assume(fmt::format("you no longer want {}, whose rank files are gone", recorded->second));
}

}  // namespace

Rule rule() {
  return {
      .name = "stale-consolidation",
      .stage = Stage::layout,
      .summary = "The consolidated weights are from an earlier step than `latest` names.",
      .explanation =
          "A consolidation records its DeepSpeed tag in the headers that it writes. Training has gone on since, "
          "and loaders still get the old weights.",
      .cause = "The run was resumed, and saved into the same folder.",
      .repair =
          "The step that `latest` names is consolidated. This is unsafe when the earlier step's rank files are "
          "gone, since the weights being replaced are then its only copy.",
      .check = check,
  };
}

}  // namespace ckpt_doctor::rules::stale_consolidation
