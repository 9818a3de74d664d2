#include "analysis/loaders/name_tables.hpp"
#include "engine/rule.hpp"

namespace ckpt_doctor::rules::not_in_lfs {
namespace {

void check(const Context& context, Findings& findings) {
  if (!context.checkpoint.folder->staged) return;
  for (const std::string& name : context.checkpoint.folder->staged->outside_lfs) {
    Finding& finding = findings.add(Severity::error, name, "{} is too large to be staged outside Git LFS", name);
    finding.details = {"The Hub refuses a binary file over 100 kB, and any file over 10 MiB."};
    finding.blocks_repair = false;
    // Tracking every JSON file would put config.json into Git LFS too.
    const bool is_weights = format_of_name(name) || name_tables().unread_format(name);
    finding.help =
        fmt::format("git lfs install && git lfs track {} && git add .gitattributes && git add --renormalize {}",
                    is_weights ? shell_quote("*." + std::string(last_segment(name)))
                               : "--filename " + shell_path(join_path(context.checkpoint.folder->path, name)),
                    shell_path(join_path(context.checkpoint.folder->path, name)));
  }
}

}  // namespace

Rule rule() {
  return {
      .name = "not-in-lfs",
      .stage = Stage::files,
      .summary = "A binary or large file is about to be committed outside Git LFS.",
      .explanation =
          "The Hugging Face Hub rejects a push with a binary file over 100 kB, or any file over 10 MiB, and taking the "
          "file out again means rewriting history. A binary file of up to 10 MiB that the upstream branch already has "
          "passes. Checked under `--staged` only.",
      .cause = "The file's pattern is not in .gitattributes, or Git LFS was not installed when the file was added.",
      .advice = "track the file with Git LFS, and commit it again",
      .messages = {"contains files larger than 10 MiB", "rejected because it contains binary files",
                   "exceeds GitHub's file size limit"},
      .check = check,
  };
}

}  // namespace ckpt_doctor::rules::not_in_lfs
