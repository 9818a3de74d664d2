#include "engine/rule.hpp"

namespace ckpt_doctor::rules::interrupted_repair {
namespace {

void check(const Context& context, Findings& findings) {
  const BackupSummary& backups = context.checkpoint.folder->backups;
  if (!backups.has_unfinished_repair) return;
  Finding& finding = backups.has_begun_moving
                         ? findings.add(Severity::error, std::string(backup_path),
                                        "a repair stopped while it was moving files, or is still running")
                         : findings.add(Severity::warning, std::string(backup_path),
                                        "a repair stopped before it changed anything, or is still running");
  finding.help = "ckpt-doctor undo rolls it back instead";
  finding.hides_others = backups.has_begun_moving;
  finding.fix =
      Fix{backups.has_begun_moving ? "complete that repair" : "delete its partial output and start again", {}};
  finding.fix->resumes_repair = true;
}

}  // namespace

Rule rule() {
  return {
      .name = "interrupted-repair",
      .stage = Stage::files,
      .concern = Concern::half_moved_files,
      .summary = "A repair was stopped, or is still running.",
      .explanation =
          "A repair first writes its new files into the backup folder, then moves the originals out and the new files "
          "in. "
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
