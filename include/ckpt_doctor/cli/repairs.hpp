#pragma once

#include <optional>
#include <vector>

#include "ckpt_doctor/cli/commands.hpp"
#include "ckpt_doctor/repair/output_folder.hpp"
#include "ckpt_doctor/report/report.hpp"

// Carries out, or for --dry-run describes, the repairs that a check has worked out, and records what came of them.
namespace ckpt_doctor {

// Finishes or discards a repair that was stopped. Returns whether the folder must be scanned again.
bool settle_interrupted_repair(Disk& disk, Outcome& outcome);

void repair_in_place(const Invocation& invocation, const Options& options, Disk& disk, Checkpoint repaired,
                     Outcome& outcome);

// Under --output nothing is written until every checkpoint below the path has been diagnosed.
class RepairElsewhere {
 public:
  RepairElsewhere(const Invocation& invocation, const std::string& root)
      : invocation_(invocation), folder_(root, invocation.output) {}

  // `place` is the outcome's index in the list that `finish` will get.
  void include(Checkpoint repaired, const Options& options, Outcome& outcome, std::size_t place);
  void leave_out(const Checkpoint& nested);
  void finish(Disk& disk, std::vector<Outcome>& outcomes);

 private:
  const Invocation& invocation_;
  OutputFolder folder_;
  std::vector<std::size_t> included_;
};

}  // namespace ckpt_doctor
