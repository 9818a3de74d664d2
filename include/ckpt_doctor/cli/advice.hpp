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

// Remarks on a damaged checkpoint whose faulty files were written in the last minutes.
void note_recent_writes(Outcome& outcome, std::int64_t now_ns);

// Works out where the checkpoint lies below the folder that was named, and in the repository that it belongs to.
void locate_in_repository(Outcome& outcome, const std::string& root);

// Points each damaged outcome to the newest sound one of the numbered checkpoints inside its folder, or beside it if it
// is one of them.
void note_sound_siblings(const FileTree& tree, Options options, std::span<Outcome> outcomes);

}  // namespace ckpt_doctor
