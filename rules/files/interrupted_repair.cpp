#include "ckpt_doctor/engine/rule.hpp"

namespace ckpt_doctor::rules::interrupted_repair {
namespace {

void check(const Context& context, Findings& findings) {
  const StoreSummary& store = context.checkpoint.store;
  if (!store.has_unfinished_repair) return;
  Finding& finding = store.has_begun_moving
                         ? findings.add(Severity::error, std::string(store_path),
                                        "a repair stopped while it was moving files, or is still running")
                         : findings.add(Severity::warning, std::string(store_path),
                                        "a repair stopped before it changed anything, or is still running");
  finding.help = "ckpt-doctor undo rolls it back instead";
  // The command deals with the journal before it diagnoses the folder, so this fix has no edits.
  finding.fix = Fix{store.has_begun_moving ? "complete that repair" : "delete its partial output and start again", {}};
}

}  // namespace

Rule rule() {
  return {
      .name = "interrupted-repair",
      .stage = Stage::files,
      .summary = "A repair was stopped, or is still running.",
      .explanation =
          "A repair first writes its new files into the store, then moves the originals out and the new files in. "
          "Stopped while writing, it has changed nothing and only takes up space. Stopped while moving, it "
          "leaves a folder that fails to load, so no other rule is reported.",
      .cause = "The process was killed, the machine lost power, or the disk filled up.",
      .repair =
          "`--fix` completes the repair and `ckpt-doctor undo` rolls it back. Both first confirm that the files "
          "are still the ones recorded.",
      .check = check,
  };
}

}  // namespace ckpt_doctor::rules::interrupted_repair
