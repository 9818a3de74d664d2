#include "analysis/context/affected_loaders.hpp"
#include "analysis/weights/rivals.hpp"
#include "analysis/weights/soundness.hpp"
#include "engine/rule.hpp"

namespace ckpt_doctor::rules::stray_single_file {
namespace {

void check_pair(const Context& context, const WeightSet& single, const WeightSet& shards, Findings& findings) {
  const RivalSets comparison(context, RivalSets::rivals_among(context.checkpoint, single.library, single.format));
  const AffectedLoaders single_readers = loaders_of(context, single);
  const AffectedLoaders shard_readers = loaders_of(context, shards);
  // Pickles that no loader reaches, behind sound safetensors, are left alone.
  if (single_readers.empty() && shard_readers.empty()) return;
  const AffectedLoaders& misled = comparison.winner() == &single ? shard_readers : single_readers;
  const bool is_harmless = comparison.is_redundancy() || (comparison.winner() != nullptr && !misled.has_target &&
                                                          comparison.winner()->layout != Layout::loose_shards);
  Finding& finding =
      findings.add(is_harmless ? Severity::warning : Severity::error, single.name(), "{} {} {} beside it",
                   single.name(), single_readers.empty() ? "is hidden by" : "hides", describe(shards));
  if (!single_readers.empty())
    finding.details.push_back(fmt::format("This file is loaded in place of the shards by {}.", single_readers.text()));
  if (!shard_readers.empty())
    finding.details.push_back(fmt::format("The shards are loaded by {}.", shard_readers.text()));
  if (single_readers.has_target && shard_readers.has_target && comparison.winner() == nullptr) {
    finding.details.emplace_back(
        "The loaders that must work disagree, so either choice changes the model for one of them.");
  }
  comparison.conclude(finding);
}

void check(const Context& context, Findings& findings) {
  for (const Library library : {Library::transformers, Library::diffusers}) {
    for (const Format format : {Format::safetensors, Format::pickle}) {
      const WeightSet* single = context.checkpoint.find(library, format, Layout::single);
      const WeightSet* shards = context.checkpoint.find(library, format, Layout::indexed);
      if (single == nullptr || shards == nullptr || is_bare_index(*shards) || single->is_configured ||
          shards->is_configured)
        continue;
      check_pair(context, *single, *shards, findings);
    }
  }
}

}  // namespace

Rule rule() {
  return {
      .name = "stray-single-file",
      .stage = Stage::layout,
      .summary = "A single weight file lies beside an index and its shards.",
      .explanation =
          "transformers loads the single file and ignores the index; with safetensors, vLLM, llama.cpp, mergekit and "
          "diffusers do the opposite. No loader says a word about the other set.",
      .cause =
          "Under ZeRO-3, a rank other than the main one saved its emptied parameters; or the model was saved "
          "whole and later as shards, which leaves the old file. Save on the main process only, and into an empty "
          "folder.",
      .repair =
          "The broken or redundant set, which may be the shards, is moved to the backup folder. Two complete sets "
          "that differ need a choice: `--keep FILE`, or `--unsafe-fixes`, which keeps the shards, because saving "
          "whole would have deleted them. A cut file that gets loaded is never moved unasked: the weights that would "
          "load in its place may be the base of a fine-tune.",
      .messages = {"Trying to set a tensor of shape torch.Size([0])", "copying a param with shape torch.Size([0])"},
      .check = check,
  };
}

}  // namespace ckpt_doctor::rules::stray_single_file
