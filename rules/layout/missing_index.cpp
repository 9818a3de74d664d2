#include "analysis/weights/rivals.hpp"
#include "analysis/weights/soundness.hpp"
#include "engine/rule.hpp"

namespace ckpt_doctor::rules::missing_index {
namespace {

void check(const Context& context, Findings& findings) {
  const std::vector<WeightSet>& sets = context.checkpoint.sets;
  for (const WeightSet& set : sets) {
    // PEFT reads no index, so no-weights joins an adapter's shards.
    if (set.layout != Layout::loose_shards || !set.absent_files().empty() || set.library == Library::peft) continue;
    const auto competes = [&](const WeightSet& other) {
      return &other != &set && other.library == set.library && other.format == set.format &&
             other.variant == set.variant && !other.distribution &&
             (other.layout != Layout::loose_shards || other.absent_files().empty());
    };
    if (std::ranges::any_of(sets, competes)) continue;
    const WeightSet* primary = primary_set(context.checkpoint, set.library);
    // A pickle set behind sound safetensors is an alternative that nothing loads.
    const bool is_spare =
        primary != nullptr && (primary->format < set.format || (!set.variant.empty() && primary->variant.empty()));
    Finding& finding =
        findings.add(is_spare ? Severity::warning : Severity::error, set.name(),
                     "{} begins a series of {} that has no index", set.name(), count_of(set.files.size(), "shard"));
    if (flaw_of(context, set).empty())
      finding.fix = Fix{"build the index from the shards", {edit::RebuildIndex{set.id}}};
  }
}

}  // namespace

Rule rule() {
  return {
      .name = "missing-index",
      .stage = Stage::layout,
      .summary = "All shards are there, and their index is not.",
      .explanation =
          "Loaders find shards only through the index, so they report that there are no weights, or fall back on "
          "another set.",
      .cause = "An upload or copy took only `*.safetensors`, or the save stopped before its last step.",
      .repair = "The index is built from the shards' headers, when every shard of the series is there and readable.",
      .messages = {"no file named*found in directory", "appear to have a file named pytorch_model",
                   "to have a file named model.safetensors", "to have a file named diffusion_pytorch"},
      .check = check,
      .shows_during_save = true,
  };
}

}  // namespace ckpt_doctor::rules::missing_index
