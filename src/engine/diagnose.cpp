#include "engine/diagnose.hpp"

#include <map>
#include <set>

#include "engine/coverage.hpp"
#include "engine/edits.hpp"
#include "engine/pass.hpp"

namespace ckpt_doctor {
namespace {

constexpr int most_passes = 64;

// The findings of all passes so far.
class History {
 public:
  // A later word on the same rule and file replaces the earlier, unless that one's fix was applied.
  void add(const Pass& pass) {
    std::set<std::pair<std::string_view, std::string_view>> subjects;
    for (const Finding& finding : pass.findings) subjects.emplace(finding.rule, finding.file);
    std::erase_if(records_, [&](const Record& old) {
      return !old.was_applied && subjects.contains({old.finding.rule, old.finding.file});
    });
    for (Record& record : records_) {
      if (record.stands) record.cured_with = last_applied_;
      record.stands = false;
    }
    for (const StagedFinding& finding : pass.findings) records_.push_back({as_reported(finding), finding.stage});
  }

  // `place` is the finding's among those of the last pass.
  void note_applied(const Pass& pass, std::size_t place, std::span<const std::string> removed_files) {
    Record& record = records_.at(records_.size() - pass.findings.size() + place);
    record.was_applied = true;
    last_applied_ = record.finding.rule;
    for (const std::string& file : removed_files) removals_[file] = {record.finding.fix, last_applied_};
  }

  // A finding that is no longer reported was fixed, went with its file, or was only the consequence of another.
  void resolve_vanished(bool is_planned) {
    for (Record& record : records_) {
      if (record.stands) continue;
      ReportedFinding& finding = record.finding;
      if (!record.was_applied && removals_.contains(finding.file)) {
        std::tie(finding.fix, record.cured_with) = removals_.at(finding.file);
        if (is_planned) finding.help.clear();  // it was about getting the file back
      }
      if (!finding.fix) continue;
      if (!record.was_applied && record.cured_with != finding.rule) finding.cured_with = record.cured_with;
      record.was_applied = finding.is_curable = true;
      if (is_planned) finding.fix->state = ReportedFix::State::planned;
    }
    std::erase_if(records_, [](const Record& record) { return !record.stands && !record.finding.fix; });
  }

  // Gravest first; then a finding with a fix of its own before those that it explains; then in the rules' order.
  std::vector<ReportedFinding> sorted() && {
    const auto rank = [&](const Record& record) {
      const bool is_symptom = record.stage == Stage::files && !record.stands && removals_.contains(record.finding.file);
      return std::pair(-static_cast<int>(record.finding.severity),
                       2 * static_cast<int>(record.stage) + (is_symptom ? 3 : 0));
    };
    std::ranges::stable_sort(records_, {}, rank);
    std::vector<ReportedFinding> findings;
    for (Record& record : records_) findings.push_back(std::move(record.finding));
    return findings;
  }

 private:
  struct Record {
    ReportedFinding finding;
    Stage stage = Stage::files;
    bool stands = true;  // the last pass reported it
    bool was_applied = false;
    std::string cured_with{};
  };

  std::vector<Record> records_;
  std::map<std::string, std::pair<std::optional<ReportedFix>, std::string>>
      removals_;  // the fix and rule that removed each file
  std::string last_applied_;
};

std::vector<Component> components_of(const Folder& folder) {
  std::vector<Component> components;
  for (const std::string& name : folder.components) {
    const auto found = folder.component_folders.find(name);
    const bool is_only_config =
        found != folder.component_folders.end() && found->second.config && found->second.entries.size() == 1;
    if (!contains(folder.absent_components, name)) components.push_back({name, std::nullopt, is_only_config});
  }
  return components;
}

std::uint64_t size_of(const Folder& folder) {
  std::uint64_t size = 0;
  for (const auto& [name, status] : folder.listing) size += status.type == FileType::regular ? status.size : 0;
  return size;
}

Resuming resuming_of(const Checkpoint& checkpoint, const CheckpointReport& report) {
  const TrainingState& state = checkpoint.folder->training;
  const bool has_state = checkpoint.has_ranks() || !state.optimizer_names.empty();
  if (has_state && !report.ignored_blockers.empty()) return Resuming::fails;
  const bool is_known = state.names.empty() ? !has_state : contains(report.coverage.checked, Aspect::training_state);
  Resuming resuming = !is_known ? Resuming::unknown : has_state ? Resuming::works : Resuming::weights_only;
  for (const ReportedFinding& finding : report.findings) {
    if (finding.severity == Severity::note) continue;
    const bool is_lost = finding.blocks_repair && !finding.is_curable && finding.unsupported_by.empty();
    if (finding.resuming != Resuming::works)
      resuming = std::max(resuming, finding.resuming);
    else if (has_state && (is_lost || (!finding.fix && contains(state.names, top_of(finding.file)))))
      resuming = Resuming::fails;
  }
  return resuming;
}

class Engine {
 public:
  Engine(Checkpoint checkpoint, const Settings& settings, const std::vector<Rule>& rules)
      : draft_{std::move(checkpoint)}, context_(draft_, settings), rules_(rules) {}

  Diagnosis run() {
    Diagnosis diagnosis{{{draft_.checkpoint.path(), draft_.checkpoint.folder->path}}};
    CheckpointReport& report = diagnosis.report;
    if (const auto& base = context_.settings.base.checkpoint) report.base = base->path();
    report.components = components_of(*draft_.checkpoint.folder);
    const bool has_changed = fix_until_settled(context_.settings.unsafe_fixes ? Allowed::all : Allowed::safe);
    report.is_blocked = pass_.is_blocked();
    diagnosis.borrowed = draft_.pending.borrowed;
    const bool has_plan = has_changed && !report.is_blocked;
    history_.resolve_vanished(has_plan);

    // What a guess would achieve is worked out too, so that its consequences are not reported as faults of their own.
    const bool guesses = pass_.offers_fix(Allowed::all);
    if (guesses) {
      if (has_plan) diagnosis.repaired = draft_;
      fix_until_settled(Allowed::all);
      history_.resolve_vanished(false);
    }
    report.findings = std::move(history_).sorted();
    for (const Finding& finding : pass_.ignored_blockers) report.ignored_blockers.push_back(as_reported(finding));
    report.coverage = coverage_of(context_, rules_, pass_.gaps);
    report.has_known_weights = !draft_.checkpoint.all_sets().empty();
    report.size = size_of(*draft_.checkpoint.folder);
    report.resuming = resuming_of(draft_.checkpoint, report);
    if (has_plan && !guesses) diagnosis.repaired = std::move(draft_);
    return diagnosis;
  }

 private:
  // Returns whether any fix was applied.
  bool fix_until_settled(Allowed allowed) {
    for (int count = 0; count < most_passes; ++count) {
      pass_ = run_pass(context_, rules_, allowed);
      history_.add(pass_);
      if (!apply_first_fixes(allowed)) return count > 0;
    }
    fail("{}: the repairs do not settle; please report this", draft_.checkpoint.path());
  }

  // Only one rule's, since they may outdate what the others found.
  bool apply_first_fixes(Allowed allowed) {
    std::string_view rule;
    for (std::size_t place = 0; place < pass_.findings.size(); ++place) {
      const Finding& finding = pass_.findings[place];
      if (!finding.fix || !is_applicable(finding, allowed) || (!rule.empty() && rule != finding.rule)) continue;
      rule = finding.rule;
      const std::size_t known = draft_.pending.removed.size();
      for (const Edit& edit : finding.fix->edits) {
        apply_edit(draft_, edit);
        context_.forget(edit);
      }
      history_.note_applied(pass_, place, std::span(draft_.pending.removed).subspan(known));
    }
    return !rule.empty();
  }

  Draft draft_;
  Context context_;
  const std::vector<Rule>& rules_;
  Pass pass_;  // the last one
  History history_;
};

}  // namespace

ReportedFinding as_reported(const Finding& finding) {
  ReportedFinding reported{static_cast<const Problem&>(finding), std::nullopt, !finding.choices.empty()};
  if (const auto& fix = finding.fix) {
    reported.fix = {fix->resumes_repair ? ReportedFix::State::resumable : ReportedFix::State::offered, fix->summary,
                    fix->guess, fix->is_safe_elsewhere};
  }
  return reported;
}

Diagnosis diagnose(Checkpoint checkpoint, const Settings& settings, const std::vector<Rule>& rules) {
  return Engine(std::move(checkpoint), settings, rules).run();
}

}  // namespace ckpt_doctor
