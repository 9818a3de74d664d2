#include "analysis/context/affected_loaders.hpp"
#include "analysis/weights/rivals.hpp"
#include "analysis/weights/soundness.hpp"
#include "engine/rule.hpp"

namespace ckpt_doctor::rules::missing_shard {
namespace {

// Beside the weights of another save, a bare index is a stale-index and part of a series an orphan-shard.
bool is_leftover(const Context& context, const WeightSet& set) {
  if (!set.variant.empty() || set.layout == Layout::single || (set.layout == Layout::indexed && !is_bare_index(set)))
    return false;
  const WeightSet* primary = primary_set(context.checkpoint, set.library);
  const auto rivals = RivalSets::rivals_among(context.checkpoint, set.library, set.format);
  const auto may_be_model = [&](const WeightSet* other) {
    return is_unknown(*other) || flaw_of(context, *other).empty();
  };
  return std::ranges::any_of(rivals, may_be_model) || (primary != nullptr && primary->format < set.format) ||
         (primary != nullptr && primary->format > set.format && primary->variant.empty() && may_be_model(primary) &&
          rivals.empty());
}

void check_set(const Context& context, const WeightSet& set, Findings& findings) {
  const Strings absent = set.absent_files();
  if (absent.empty() || (!set.is_self_contained && is_leftover(context, set))) return;
  const Severity severity =
      set.layout == Layout::loose_shards && set.variant.empty() ? Severity::error : severity_of_damage(context, set);
  Finding& finding =
      findings.add(severity, set.name(), "{} {} absent", listing(absent, 3), absent.size() == 1 ? "is" : "are");
  if (set.is_configured && set.layout == Layout::single)
    finding.details.emplace_back("config.json names it in transformers_weights.");
  if (set.index) {
    for (const IndexEntry& entry : *set.index->entries) {
      if (!context.tensors(set).contains(entry.tensor) &&
          std::ranges::binary_search(absent, set.index->shards[entry.shard], natural_less))
        finding.tensors.emplace_back(entry.tensor);
    }
    finding.details.push_back(fmt::format("{} lost: {}", count_of(finding.tensors.size(), "tensor"),
                                          summarize_lost(finding.tensors, context.tensors(set))));
  }
  finding.help = context.checkpoint.folder->staged
                     ? "git add " + shell_path(join_path(context.checkpoint.folder->path, absent[0]))
                     : "copy or download what is absent";
}

void check(const Context& context, Findings& findings) {
  for (const WeightSet* set : context.checkpoint.all_sets()) check_set(context, *set, findings);
}

}  // namespace

Rule rule() {
  return {
      .name = "missing-shard",
      .stage = Stage::layout,
      .concern = Concern::mixed_shards,
      .summary = "A shard is absent.",
      .explanation =
          "Its tensors are lost to this folder. An index without it would load, with those weights at their "
          "initial values, so there is no repair. "
          "llama.cpp finds the parts of a split GGUF model by their names, so a renamed part is lost to it too.",
      .cause =
          "A copy, upload or download did not finish, a commit left the file out, or each node of a job kept its "
          "own files.",
      .advice = "download or copy the absent file",
      .messages = {"No such file or directory*-of-0*.safetensors", "No such file or directory*-of-0*.bin",
                   "does not appear to have files named", "no file named*found in",
                   "No such file or directory: *.safetensors", "failed to load GGUF split", "invalid split file name",
                   "must be loaded with the first split"},
      .check = both(check, format_faults(FormatFault::lost_part)),
      .shows_during_save = true,
  };
}

}  // namespace ckpt_doctor::rules::missing_shard
