#include "api/trial_findings.hpp"

#include "engine/rule.hpp"
#include "report/log_matching.hpp"
#include "rules/registry.hpp"

namespace ckpt_doctor {
namespace {

bool is_about_weights_or_config(const Rule& rule) {
  return rule.stage <= Stage::model && aspect_of(rule) != Aspect::tokenizer;
}

bool can_break(const Rule& rule, LoadFailure::Part part) {
  using Part = LoadFailure::Part;
  const Aspect aspect = aspect_of(rule);
  if (aspect == Aspect::files) return true;
  if (part == Part::chat_template) return aspect == Aspect::chat_template;
  if (part == Part::tokenizer) return aspect == Aspect::tokenizer;
  if (part == Part::processor) return aspect == Aspect::processor;
  return is_about_weights_or_config(rule) || aspect == Aspect::generation;
}

ReportedFinding* finding_that_foretold(const LoadFailure& failure, int major, CheckpointReport& report) {
  const Strings causes = read_log(failure.words).rules;
  ReportedFinding* likely = nullptr;
  for (ReportedFinding& finding : report.findings) {
    if (finding.is_fixed() || (finding.fails_in != 0 && finding.fails_in != major)) continue;
    if (contains(causes, finding.rule) && (finding.severity != Severity::note || finding.fails_in != 0))
      return &finding;
    if (likely == nullptr && finding.severity == Severity::error && can_break(rule_named(finding.rule), failure.part))
      likely = &finding;
  }
  return likely;
}

// The installed library is a target, whether or not it was named as one.
void raise_to_error(ReportedFinding& finding) {
  if (finding.severity == Severity::note && finding.fix && finding.fails_in != 0) {
    finding.help = fmt::format("--fix --target transformers{} repairs that", finding.fails_in);
    finding.is_curable = true;
    finding.fails_in = 0;
  }
  finding.severity = Severity::error;
}

// Whether the finding of a run only shows the effect of an earlier one.
bool follows_from(const ReportedFinding& finding, const ReportedFinding& earlier) {
  if (earlier.is_fixed()) return false;
  if (finding.rule == earlier.rule) return earlier.has_fix(ReportedFix::State::planned) && !finding.is_fixed();
  return finding.rule == rule_for(Concern::garbled_text) && earlier.severity == Severity::error &&
         is_about_weights_or_config(rule_named(earlier.rule)) && rule_named(earlier.rule).stage >= Stage::tensors;
}

}  // namespace

void match_load_failures(Trial& trial, CheckpointReport& report) {
  for (LoadFailure& failure : trial.failures) {
    if (ReportedFinding* finding = finding_that_foretold(failure, trial.major, report)) {
      finding->details.push_back(fmt::format("{}: {}", trial.library, failure.words));
      raise_to_error(*finding);
      failure.is_reported = true;
    } else if (const Strings causes = read_log(failure.words).rules; !causes.empty()) {
      failure.cause = fmt::format("{} See ckpt-doctor explain {}", rule_named(causes[0]).summary, causes[0]);
      if (causes.size() > 1) failure.cause += fmt::format(", or else {}", causes[1]);
    }
  }
}

void add_trial_findings(std::vector<ReportedFinding> findings, CheckpointReport& report) {
  std::erase_if(findings, [&](const ReportedFinding& finding) {
    const auto cause =
        std::ranges::find_if(report.findings, [&](const ReportedFinding& one) { return follows_from(finding, one); });
    if (cause == report.findings.end()) return false;
    if (finding.severity != Severity::note) {
      cause->details.push_back(fmt::format("When it is run, {}.", finding.message));
      cause->severity = std::max(cause->severity, finding.severity);
    }
    return true;
  });
  // What the run shows replaces what the same rule could only suspect.
  std::erase_if(report.findings, [&](const ReportedFinding& earlier) {
    return !earlier.is_fixed() && std::ranges::any_of(findings, [&](const ReportedFinding& one) {
      return one.rule == earlier.rule && one.severity >= earlier.severity;
    });
  });
  std::ranges::move(findings, std::back_inserter(report.findings));
  std::ranges::stable_sort(report.findings, std::greater(), &Problem::severity);
}

}  // namespace ckpt_doctor
