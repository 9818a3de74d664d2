#include "ckpt_doctor/engine/rule.hpp"
#include "rivals.hpp"
#include "soundness.hpp"

namespace ckpt_doctor::rules::stray_single_file {
namespace {

void check_pair(const Context& context, const WeightSet& single, const WeightSet& shards, Findings& findings) {
  const Contest contest(context, Contest::rivals_among(context.checkpoint, single.family, single.encoding));
  const Audience single_readers = context.readers(single);
  const Audience shard_readers = context.readers(shards);
  // Pickles that no loader reaches, behind sound safetensors, are left alone.
  if (single_readers.empty() && shard_readers.empty()) return;
  const Audience& misled = contest.winner() == &single ? shard_readers : single_readers;
  const bool is_harmless = contest.is_redundancy() || (contest.winner() != nullptr && !misled.has_target &&
                                                       contest.winner()->layout != Layout::loose_shards);
  Finding& finding =
      findings.add(is_harmless ? Severity::warning : Severity::error, single.name(), "{} {} {} beside it",
                   single.name(), single_readers.empty() ? "is hidden by" : "hides", describe(shards));
  if (!single_readers.empty())
    finding.details.push_back(fmt::format("This file is loaded, and the index ignored, by {}.", single_readers.text()));
  if (!shard_readers.empty())
    finding.details.push_back(fmt::format("The shards are loaded by {}.", shard_readers.text()));
  if (single_readers.has_target && shard_readers.has_target && contest.winner() == nullptr) {
    finding.details.emplace_back(
        "Your targets load opposite sets, so either choice changes the model for one of them.");
  }
  contest.conclude(finding);
}

void check(const Context& context, Findings& findings) {
  for (const Family family : {Family::transformers, Family::diffusers}) {
    for (const Encoding encoding : {Encoding::safetensors, Encoding::pickle}) {
      const WeightSet* single = context.checkpoint.find(family, encoding, Layout::single);
      const WeightSet* shards = context.checkpoint.find(family, encoding, Layout::indexed);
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
      .summary = "A single weight file stands beside an index and its shards.",
      .explanation =
          "transformers loads the single file and ignores the index; with safetensors, vLLM, llama.cpp, mergekit and "
          "diffusers do "
          "the opposite. No loader says a word about the other set.",
      .cause =
          "Under ZeRO-3, a rank other than the main one saved its emptied parameters; or the model was saved "
          "whole and later as shards, which leaves the old file. Save on the main process only, and into an empty "
          "folder.",
      .repair =
          "The broken or redundant set is set aside, which may be the shards. Two complete sets that differ need "
          "a choice: `--keep FILE`, or `--unsafe-fixes`, which keeps the shards, because saving whole would have "
          "deleted them. A cut file that a target loads is never set aside unasked: the weights that would load in its "
          "place may be the base of a fine-tune.",
      .messages = {"Trying to set a tensor of shape torch.Size([0])", "copying a param with shape torch.Size([0])"},
      .check = check,
  };
}

}  // namespace ckpt_doctor::rules::stray_single_file
