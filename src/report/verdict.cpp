#include <algorithm>
#include <array>

#include "ckpt_doctor/report.hpp"

namespace ckpt_doctor {
namespace {

Verdict verdict_of(const ReportedFinding& finding) {
  using State = ReportedFix::State;
  if (finding.is_fixed()) return Verdict::healthy;
  if (finding.has_fix(State::planned) || finding.has_fix(State::resumable)) return Verdict::repairable;
  if (finding.severity != Severity::error && !finding.blocks_repair) return Verdict::healthy;
  return finding.is_curable ? Verdict::needs_choice : Verdict::damaged;
}

Verdict gravest_of(const std::vector<ReportedFinding>& findings) {
  Verdict gravest = Verdict::healthy;
  for (const ReportedFinding& finding : findings) gravest = std::max(gravest, verdict_of(finding));
  return gravest;
}

}  // namespace

Verdict CheckpointReport::own_verdict() const {
  const Verdict open = std::max(gravest_of(findings), gravest_of(ignored_blockers));
  const bool has_changed = !changes.needed_space && !(changes.written.empty() && changes.removed.empty());
  const bool has_fixed = std::ranges::any_of(findings, &ReportedFinding::is_fixed);
  return open == Verdict::healthy && (has_fixed || (has_changed && changes.destination.empty())) ? Verdict::repaired
                                                                                                 : open;
}

Verdict CheckpointReport::verdict() const {
  const auto still_open = [](Verdict one) { return one == Verdict::repaired ? Verdict::healthy : one; };
  Verdict gravest = own_verdict();
  for (const Component& component : components) {
    const Verdict part = still_open(component.verdict.value_or(Verdict::healthy));
    if (part > still_open(gravest)) gravest = part;
  }
  return gravest;
}

bool Report::has_open(Severity severity) const {
  const auto is_open = [&](const ReportedFinding& finding) {
    return finding.severity >= severity && !finding.is_fixed();
  };
  return std::ranges::any_of(checkpoints, [&](const auto& one) { return std::ranges::any_of(one.findings, is_open); });
}

std::string_view name_of(Severity severity) {
  constexpr std::array names{"note", "warning", "error"};
  return names.at(static_cast<std::size_t>(severity));
}

std::string_view name_of(Verdict verdict) {
  constexpr std::array names{"healthy", "repairable", "repaired", "needs-choice", "damaged"};
  return names.at(static_cast<std::size_t>(verdict));
}

std::string_view name_of(Aspect aspect) {
  constexpr std::array names{"files",     "layout",         "architecture", "quantization", "values",
                             "tokenizer", "chat-template",  "generation",   "processor",    "base",
                             "source",    "training-state", "behaviour",    "targets"};
  return names.at(static_cast<std::size_t>(aspect));
}

}  // namespace ckpt_doctor
