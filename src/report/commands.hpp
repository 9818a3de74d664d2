#pragma once

#include "base/text.hpp"
#include "ckpt_doctor/report.hpp"

namespace ckpt_doctor {

struct NextStep {
  std::string lead;
  std::string command;  // empty if there is nothing to do
};

// The commands that a report suggests for one checkpoint, quoted for a shell.
struct Commands {
  const Options& options;
  const CheckpointReport& checkpoint;

  // The one command with which its report ends.
  [[nodiscard]] NextStep next_step() const;
  // Repairs it with the flags that were given.
  [[nodiscard]] std::string fix() const;
  // For a finding that needs a choice: the command that compares the choices, if one helps, and one to take each.
  [[nodiscard]] Strings compare(const ReportedFinding& finding) const;
  [[nodiscard]] Strings choose(const ReportedFinding& finding) const;
  // Finds out what an upload of the repaired folder would leave behind on the Hub. Empty if the repair removed nothing.
  [[nodiscard]] std::string check_upload() const;
};

// Repairs a checkpoint without further flags: on this machine, after a download if it is only on the Hub.
std::string plain_fix_command(const CheckpointReport& checkpoint);

// These upload a folder to a place in a repository, and then delete files there. Each may run only once the one before
// it has succeeded. None when there is nothing to delete.
Strings upload_commands(const std::string& repository, const std::string& folder, const std::string& place,
                        const Strings& deleted, const std::string& flags = "");

// What an unsafe fix takes for granted, and how to do without the guess.
std::string assumption_of(const ReportedFix& fix);

// The names with each series of shards folded into one glob.
Strings folded_files(const Strings& names);

}  // namespace ckpt_doctor
