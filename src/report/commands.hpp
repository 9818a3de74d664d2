#pragma once

#include "base/text.hpp"
#include "ckpt_doctor/report.hpp"

namespace ckpt_doctor {

// The commands that a report suggests for one checkpoint, quoted for a shell.
struct Commands {
  const Options& options;
  const CheckpointReport& checkpoint;

  // Repairs it with the flags that were given.
  [[nodiscard]] std::string fix() const;
  // For a finding that needs a choice: the command that compares the choices, if one helps, and one to take each.
  [[nodiscard]] Strings compare(const ReportedFinding& finding) const;
  [[nodiscard]] Strings choose(const ReportedFinding& finding) const;
  // These upload the repaired folder, and delete from the Hub what the repair removed.
  [[nodiscard]] Strings upload() const;
};

// These upload a folder to a place in a repository, and delete files there. None when there is nothing to delete.
Strings upload_commands(const std::string& repository, const std::string& folder, const std::string& place,
                        const Strings& deleted, const std::string& flags = "");

// What an unsafe fix takes for granted, and how to do without the guess.
std::string assumption_of(const ReportedFix& fix);

// The names with each series of shards folded into one glob.
Strings folded_files(const Strings& names);

}  // namespace ckpt_doctor
