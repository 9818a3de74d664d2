#include "engine/rule.hpp"
#include "rules/files/defects.hpp"

namespace ckpt_doctor::rules::unreadable_file {
namespace {

void check(const Context& context, Findings& findings) {
  const Checkpoint& checkpoint = context.checkpoint;
  if (!checkpoint.folder->listing_error.empty()) {
    findings.add(Severity::error, ".", "the folder {}", checkpoint.folder->listing_error);
    findings.unchecked(Aspect::files, "the folder could not be listed");
  }
  report_defects(context, findings, Defect::Kind::unreadable);
}

}  // namespace

Rule rule() {
  return {
      .name = "unreadable-file",
      .stage = Stage::files,
      .summary = "A file or folder could not be read.",
      .explanation =
          "It is a dangling link, is not a regular file, is denied to this user, gave a read error, or exceeds "
          "one of the tool's limits. Nothing is known about its content, so it does not count as healthy.",
      .cause =
          "Copying a Hugging Face cache snapshot copies its links without their blobs: use `cp -L`. safetensors "
          "0.8 writes files that only their owner may read.",
      .advice = "correct the file's owner or its permissions",
      .messages = {"Permission denied*safetensors", "safetensors*Permission denied"},
      .check = check,
      .reports = ThrownFault{DataFault::Kind::unreadable, "copy or download the file again"},
  };
}

}  // namespace ckpt_doctor::rules::unreadable_file
