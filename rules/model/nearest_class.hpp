#pragma once

#include "analysis/context/audits.hpp"

namespace ckpt_doctor::rules {

// For a model that the table cannot judge by its class: what the nearest built-in class shows. Its own code, or a class
// of the user's own, may explain any difference, so only those are kept that look like damage.
struct NearestClass {
  const Audit* audit = nullptr;  // null when no class is near
  Strings missing;
  Severity severity_of_missing = Severity::warning;
  bool has_same_tensors = false;  // nothing is stored that the class lacks, so its shapes count too
  std::string doubt;              // a sentence for the finding

  [[nodiscard]] bool fits() const { return has_same_tensors && audit->missing.empty() && audit->misshapen.empty(); }
};

NearestClass nearest_class(const Context& context, const WeightSet& set);

}  // namespace ckpt_doctor::rules
