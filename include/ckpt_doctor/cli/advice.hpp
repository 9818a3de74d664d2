#pragma once

#include "ckpt_doctor/cli/invocation.hpp"
#include "ckpt_doctor/report/report.hpp"
#include "ckpt_doctor/scan/file_tree.hpp"

// What a report tells the user to do next.
namespace ckpt_doctor {

// Whether --keep names a weight file of the checkpoint.
bool holds_kept_file(const Checkpoint& checkpoint, const Options& options);

// The file that config.json has transformers load in place of the set that --keep names, or "".
std::string file_overruling_keep(const Checkpoint& checkpoint, const Options& options);

// Whether only --output can repair the checkpoint.
bool needs_output(const Checkpoint& checkpoint);

// The command that repairs a checkpoint with the flags that were given, apart from --keep.
std::string fix_command(const Invocation& invocation, const Outcome& outcome);

// Points each damaged outcome to the newest sound one of the numbered checkpoints inside its folder, or beside it if it
// is one of them.
void note_sound_siblings(const FileTree& tree, Options options, std::span<Outcome> outcomes);

}  // namespace ckpt_doctor
