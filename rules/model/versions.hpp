#pragma once

#include <functional>

#include "engine/audits.hpp"
#include "engine/rule.hpp"

namespace ckpt_doctor::rules {

// How grave trouble under one version of transformers is, if it is `at_worst` under the version that wrote the model.
inline Severity severity_under(const Context& context, Version version, Severity at_worst = Severity::error) {
  return must_work(context, version) ? at_worst : Severity::note;
}

// " under transformers 5" for the version that did not write the model.
inline std::string qualifier(const Context& context, Version version) {
  return version == writer_version(context) ? "" : fmt::format(" under {}", name_of(version));
}

// Calls `report` for the writer's version and, if that finds nothing, for the other.
inline void for_either_version(const Context& context, const WeightSet& model,
                               const std::function<bool(const Audit&, Version)>& report) {
  if (!report(audit_of(context, model), writer_version(context)))
    report(audit_of(context, model, other_version(context)), other_version(context));
}

}  // namespace ckpt_doctor::rules
