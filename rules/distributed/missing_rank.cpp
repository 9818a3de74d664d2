#include "engine/rule.hpp"
#include "rules/distributed/consolidation.hpp"

namespace ckpt_doctor::rules::missing_rank {
namespace {

void check(const Context& context, Findings& findings) {
  const WeightSet* ranks = distributed_set(context.checkpoint);
  if (ranks == nullptr) return;
  const Strings missing = missing_rank_files(context, *ranks);
  if (missing.empty()) return;
  const Distribution& distribution = ranks->distribution.value();
  const bool has_weights = has_own_weights(context, *ranks) || !distribution.exported_to.empty();
  Finding& finding = findings.add(has_weights ? Severity::note : Severity::error, ranks->name(), "{} absent from {}",
                                  count_is(missing.size(), "file"), describe_ranks(*ranks));
  if (distribution.is_folder_absent) {
    finding.message =
        fmt::format("`{}` names {}, and its rank files are not here", distribution.tracker, ranks->name());
  } else {
    finding.details.push_back(listing(missing, 8));
  }
  if (!has_weights) mention_other_steps(distribution, finding);
  finding.help = has_weights ? "the model loads without them, but the run cannot resume from here"
                             : "look on the other nodes of the job, and copy what is absent here";
}

}  // namespace

Rule rule() {
  return {
      .name = "missing-rank",
      .stage = Stage::layout,
      .summary = "A rank's file is absent from a distributed checkpoint.",
      .explanation =
          "Every rank holds a part of nearly every tensor, so nothing can be put together without it. Beside "
          "usable weights this is a note: the model loads, and only resuming fails.",
      .cause =
          "Each node wrote its files to its own disk, or the job ended before all ranks had saved. Gather the "
          "files of all nodes into one folder.",
      .advice = "look on the other nodes of the job, and copy the absent files here",
      .messages = {"Expected * of '*_optim_states.pt'", "No such file or directory*.distcp",
                   "No such file or directory*_states.pt", "No such file or directory*model_world_size_",
                   "No such file or directory*model_optim_rng.pt", "No such file or directory*consolidated.*.pth",
                   "ZeRO file count*is not divisible", "no file named*found in"},
      .check = check,
      .shows_during_save = true,
  };
}

}  // namespace ckpt_doctor::rules::missing_rank
