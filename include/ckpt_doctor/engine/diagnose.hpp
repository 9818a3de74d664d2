#pragma once

#include <optional>
#include <string_view>
#include <vector>

#include "ckpt_doctor/engine/options.hpp"
#include "ckpt_doctor/engine/rule.hpp"

namespace ckpt_doctor {

enum class Verdict { healthy, repairable, repaired, needs_choice, damaged };

std::string_view name_of(Verdict verdict);

struct Diagnosis {
  std::vector<Finding> findings;  // root causes first
  Verdict verdict = Verdict::healthy;
  bool is_blocked = false;  // weights stay lost, unreadable or ambiguous, so nothing may be changed
  Strings remarks;          // what went unchecked or unrepaired for a reason that is no finding

  // The model with every allowed fix applied. Nothing when there is none, or while a finding blocks the repair.
  std::optional<Checkpoint> repaired;
};

// Runs the rules, applies their fixes in memory, and runs them again until nothing changes. So a fault that another
// hides is found, a mere consequence is not reported, and "repairable" is known rather than hoped.
Diagnosis diagnose(Checkpoint checkpoint, const Options& options, const std::vector<Rule>& rules);

// The finding for damage that only reading the values revealed.
Finding finding_of(const DataFault& fault, const std::string& folder);

}  // namespace ckpt_doctor
