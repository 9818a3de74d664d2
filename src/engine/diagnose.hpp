#pragma once

#include <optional>
#include <vector>

#include "engine/rule.hpp"

namespace ckpt_doctor {

struct Diagnosis {
  CheckpointReport report;  // its findings and coverage, without advice or changes
  // The model with every allowed fix applied. Nothing when there is none, or while a finding blocks the repair.
  std::optional<Draft> repaired;
  decltype(PendingChanges::borrowed) borrowed;  // by the allowed fixes, even if a finding blocks them
};

// Runs the rules, applies their fixes in memory, and runs them again until nothing changes. So a fault that another
// hides is found, a mere consequence is not reported, and "repairable" is known rather than hoped.
Diagnosis diagnose(Checkpoint checkpoint, const Settings& settings, const std::vector<Rule>& rules);

// A finding that nothing was seen to cure, as the report shows it.
ReportedFinding as_reported(const Finding& finding);

}  // namespace ckpt_doctor
