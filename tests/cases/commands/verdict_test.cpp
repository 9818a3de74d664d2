#include <gtest/gtest.h>

#include "ckpt_doctor/report.hpp"

namespace ckpt_doctor::testing {
namespace {

using State = ReportedFix::State;

ReportedFinding finding_with(Severity severity, std::optional<State> fix = std::nullopt, bool is_curable = false) {
  ReportedFinding finding{{.severity = severity}, std::nullopt, is_curable};
  if (fix) finding.fix = ReportedFix{*fix};
  return finding;
}

Verdict verdict_with(std::vector<ReportedFinding> findings) {
  return CheckpointReport{.findings = std::move(findings)}.verdict();
}

TEST(Verdict, FollowsFromTheFindingsAndTheirFixes) {
  const ReportedFinding applied = finding_with(Severity::error, State::applied, true);
  const ReportedFinding planned = finding_with(Severity::warning, State::planned, true);
  const ReportedFinding guessed = finding_with(Severity::error, State::offered, true);
  EXPECT_EQ(verdict_with({finding_with(Severity::note), finding_with(Severity::warning, State::offered, true)}),
            Verdict::healthy);
  EXPECT_EQ(verdict_with({planned}), Verdict::repairable);
  EXPECT_EQ(verdict_with({finding_with(Severity::error, State::resumable)}), Verdict::repairable);
  EXPECT_EQ(verdict_with({applied, finding_with(Severity::warning)}), Verdict::repaired);
  EXPECT_EQ(verdict_with({applied, guessed}), Verdict::needs_choice);
  EXPECT_EQ(verdict_with({planned, guessed, finding_with(Severity::error)}), Verdict::damaged);
}

TEST(Verdict, AnIgnoredBlockerStillCounts) {
  EXPECT_EQ(CheckpointReport{.ignored_blockers = {finding_with(Severity::error)}}.verdict(), Verdict::damaged);
}

TEST(Verdict, APipelineIsAsBadAsItsWorstOpenComponent) {
  CheckpointReport pipeline{.components = {{"vae", Verdict::repaired}, {"scheduler"}}};
  EXPECT_EQ(pipeline.verdict(), Verdict::healthy);
  pipeline.findings = {finding_with(Severity::error, State::applied, true)};
  EXPECT_EQ(pipeline.verdict(), Verdict::repaired);
  pipeline.components.push_back({"unet", Verdict::repairable});
  EXPECT_EQ(pipeline.verdict(), Verdict::repairable);
}

}  // namespace

}  // namespace ckpt_doctor::testing
