#pragma once

#include <functional>

#include "analysis/context/audits.hpp"
#include "analysis/loaders/text_table.hpp"
#include "engine/rule.hpp"

namespace ckpt_doctor::rules {

// How grave trouble under one version of transformers is, if it is `at_worst` under the version that wrote the model.
inline Severity severity_under(const Context& context, Version version, Severity at_worst = Severity::error) {
  return must_work(context, version) ? at_worst : Severity::note;
}

// Has the verdict repeat trouble under a version that need not work.
inline void note_version(const Context& context, Version version, Finding& finding) {
  if (!must_work(context, version)) finding.fails_in = version == Version::transformers4 ? 4 : 5;
}

inline bool targets_4_39(const Context& context) { return contains(context.settings.targets, "transformers4.39"); }

// The releases of transformers that a fault reaches, and what follows for its finding.
struct AffectedVersions {
  Severity severity = Severity::error;
  std::string who;  // "transformers", or "transformers 4"
  int fails_in = 0;

  // The finding does not block repairs.
  template <typename... Args>
  Finding& add(Findings& findings, const std::string& file, fmt::format_string<Args...> message, Args&&... args) const {
    Finding& finding = findings.add(severity, file, message, std::forward<Args>(args)...);
    finding.fails_in = fails_in;
    finding.blocks_repair = false;
    return finding;
  }
};

// Nothing when no release that matters fails. A fault is an error in the version that wrote the file or is a named
// target. Otherwise it is a warning in 5, to which everyone upgrades, and a note in 4.
std::optional<AffectedVersions> affected_versions(const Context& context, Version writer,
                                                  const std::function<bool(Release)>& fails);
AffectedVersions affected_versions(const Context& context, Version writer, Version failing);

// " under transformers 5" for the version that did not write the model.
inline std::string qualifier(const Context& context, Version version) {
  return version == writer_version(context) ? "" : fmt::format(" under {}", name_of(version));
}

// Calls `report` for the writer's version and, if that finds nothing, for the other.
inline void for_either_version(const Context& context, const Model& model,
                               const std::function<bool(const Audit&, Version)>& report) {
  for (const Version version : {writer_version(context), other_version(context)}) {
    if (report(model.audit(version), version)) return;
  }
}

}  // namespace ckpt_doctor::rules
