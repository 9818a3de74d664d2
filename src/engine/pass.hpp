#pragma once

#include "engine/rule.hpp"

namespace ckpt_doctor {

// Which fixes may be applied.
enum class Allowed { none, safe, all };

bool is_applicable(const Finding& finding, Allowed allowed);

struct StagedFinding : Finding {
  Stage stage = Stage::files;
};

// What the rules say of one state of a checkpoint.
struct Pass {
  std::vector<StagedFinding> findings;
  std::vector<Finding> ignored_blockers;
  std::vector<Unchecked> gaps;

  [[nodiscard]] bool is_blocked() const;
  [[nodiscard]] bool offers_fix(Allowed allowed) const;
};

// Runs the stages in order, and stops after the first that offers a fix which may be applied.
Pass run_pass(const Context& context, const std::vector<Rule>& rules, Allowed allowed);

}  // namespace ckpt_doctor
