#include "engine/rule.hpp"

namespace ckpt_doctor::rules::kept_originals {
namespace {

void check(const Context& context, Findings& findings) {
  const Checkpoint& checkpoint = context.checkpoint;
  if (checkpoint.folder->backups.size == 0 || checkpoint.folder->backups.has_unfinished_repair ||
      checkpoint.folder->staged)
    return;
  findings
      .add(Severity::note, std::string(backup_path), "originals from earlier repairs take up {}",
           human_size(checkpoint.folder->backups.size))
      .help = "ckpt-doctor undo restores them, and ckpt-doctor clean deletes them";
}

}  // namespace

Rule rule() {
  return {
      .name = "kept-originals",
      .stage = Stage::files,
      .summary = "The backup folder holds originals from earlier repairs.",
      .explanation =
          "A repair moves the files that it replaces into `.cache/huggingface/ckpt-doctor/`. Git and Hugging Face "
          "uploads skip that folder, but it takes up disk space.",
      .cause =
          "An earlier `--fix`. Once the repaired model has been seen to work, `ckpt-doctor clean` deletes the "
          "originals.",
      .check = check,
  };
}

}  // namespace ckpt_doctor::rules::kept_originals
