#pragma once

#include <functional>

#include "ckpt_doctor/engine/rule.hpp"

namespace ckpt_doctor::rules {

// How grave trouble under one version of transformers is, if it is `at_worst` under the version that wrote the model.
inline Severity severity_under(const Context& context, Version version, Severity at_worst = Severity::error) {
  return context.counts(version) ? at_worst : Severity::note;
}

// " under transformers 5" for the version that did not write the model.
inline std::string qualifier(const Context& context, Version version) {
  return version == context.writer() ? "" : fmt::format(" under {}", name_of(version));
}

// Calls `report` for the writer's version and, if that finds nothing, for the other.
inline void for_either_version(const Context& context,
                               const std::function<bool(const WeightSet&, const Audit&, Version)>& report) {
  const WeightSet* model = context.model();
  if (model == nullptr || report(*model, context.audit(*model), context.writer())) return;
  report(*model, context.audit(*model, context.other_version()), context.other_version());
}

}  // namespace ckpt_doctor::rules
