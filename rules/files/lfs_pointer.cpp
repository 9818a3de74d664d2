#include "engine/rule.hpp"
#include "rules/files/defects.hpp"

namespace ckpt_doctor::rules::lfs_pointer {
namespace {

void check(const Context& context, Findings& findings) {
  report_defects(context, findings, Defect::Kind::lfs_pointer, "git lfs install && git lfs pull");
  if (!context.checkpoint.folder->staged) return;
  for (Finding& finding : findings.found) {
    finding.severity = Severity::note;
    finding.blocks_repair = false;
    finding.details = {"Its content was not checked."};
  }
}

}  // namespace

Rule rule() {
  return {
      .name = "lfs-pointer",
      .stage = Stage::files,
      .summary = "A file is a Git LFS pointer, not its content.",
      .explanation =
          "A pointer is three lines of text that name the real file. Loaders take its first bytes for a header's "
          "length or a pickle opcode, and fail. Under `--staged` this is a note, since skipping the download is "
          "common in CI.",
      .cause =
          "The repository was cloned without Git LFS, or with GIT_LFS_SKIP_SMUDGE=1. Run `git lfs install` and "
          "`git lfs pull`.",
      .advice = "run `git lfs install && git lfs pull` in the folder",
      .messages = {"header too large", "HeaderTooLarge", "invalid load key, 'v'", "Unsupported operand 118",
                   "without having git-lfs installed", "invalid magic characters: 'vers'"},
      .check = check,
  };
}

}  // namespace ckpt_doctor::rules::lfs_pointer
