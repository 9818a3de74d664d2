#pragma once

#include "analysis/comparison/comparison.hpp"
#include "engine/rule.hpp"

namespace ckpt_doctor::rules::source_mismatch {

struct Subjects {
  const WeightSet& copy;
  const Original& source;
  bool has_base = false;
};

void report_values(const comparison::Comparison& comparison, const Subjects& subjects, Findings& findings);

void check_against_source(const Context& context, const Model& copy, const Model& source, Findings& findings);
// Only for what a fine-tune would hardly have meant to change.
void check_against_base(const Model& model, const Model& base, Findings& findings);

}  // namespace ckpt_doctor::rules::source_mismatch
