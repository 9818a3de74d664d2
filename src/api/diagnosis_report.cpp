#include "api/diagnosis_report.hpp"

#include <set>

#include "base/wording.hpp"
#include "engine/diagnose.hpp"
#include "rules/registry.hpp"

namespace ckpt_doctor {
namespace {

// The file that config.json has transformers load in place of the set that --keep names, or "".
std::string file_overruling_keep(const Checkpoint& checkpoint, const Settings& settings) {
  for (const WeightSet& set : checkpoint.sets) {
    if (set.is_configured && !set.holds_file(settings.keep)) return set.name();
  }
  return "";
}

}  // namespace

std::optional<Draft> diagnose_into(CheckpointReport& report, Checkpoint checkpoint, const Settings& settings) {
  for (const std::string& name : checkpoint.folder->components) {
    const auto folder = checkpoint.folder->component_folders.find(name);
    const bool is_only_config = folder != checkpoint.folder->component_folders.end() && folder->second.config &&
                                folder->second.entries.size() == 1;
    if (!contains(checkpoint.folder->absent_components, name))
      report.components.push_back({name, std::nullopt, is_only_config});
  }
  report.advice.holds_kept_file = std::any_of(checkpoint.sets.begin(), checkpoint.sets.end(),
                                              [&](const WeightSet& set) { return set.holds_file(settings.keep); });
  const std::string overruling = report.advice.holds_kept_file ? file_overruling_keep(checkpoint, settings) : "";

  Diagnosis diagnosis = diagnose(std::move(checkpoint), settings, all_rules());
  std::set<std::string> ignored;
  for (const ReportedFinding& finding : diagnosis.ignored_blockers) ignored.insert(finding.rule);
  if (!ignored.empty())
    report.remarks.push_back(
        fmt::format("Nothing is repaired or compared with the architecture, because of {}, which you left out.",
                    listing({ignored.begin(), ignored.end()})));
  if (!overruling.empty() && !(diagnosis.repaired && contains(diagnosis.repaired->pending.removed, overruling)))
    report.remarks.push_back(fmt::format(
        "In spite of --keep, transformers loads {}, which config.json names in transformers_weights.", overruling));
  report.findings = std::move(diagnosis.findings);
  report.ignored_blockers = std::move(diagnosis.ignored_blockers);
  report.is_blocked = diagnosis.is_blocked;
  report.coverage = std::move(diagnosis.coverage);
  return std::move(diagnosis.repaired);
}

}  // namespace ckpt_doctor
