#include "api/repairer.hpp"

#include "engine/diagnose.hpp"
#include "rules/registry.hpp"
#include "write/accounting.hpp"
#include "write/prediction.hpp"
#include "write/transaction.hpp"

namespace ckpt_doctor {
namespace {

void turn_planned_into(ReportedFix::State state, CheckpointReport& report) {
  for (ReportedFinding& finding : report.findings) {
    if (finding.fix && finding.fix->state == ReportedFix::State::planned) finding.fix->state = state;
  }
}

// Damage that only the repair's own reading reveals is a finding like any other.
void record_fault(const DataFault& fault, CheckpointReport& report) {
  turn_planned_into(ReportedFix::State::offered, report);
  report.findings.insert(report.findings.begin(), as_reported(finding_of(fault, report.location.folder, all_rules())));
  report.is_blocked = true;
}

// One run may complete an interrupted repair and then make another.
void add_changes(const Changes& later, Changes& all) {
  for (const std::string& name : later.removed) std::erase(all.written, name);
  for (const std::string& name : later.written) {
    if (!contains(all.written, name)) all.written.push_back(name);
  }
  all.removed.insert(all.removed.end(), later.removed.begin(), later.removed.end());
  if (!later.originals.empty()) all.originals = later.originals;
}

}  // namespace

Plan checked_plan(Draft repaired, const Settings& settings, Changes& changes) {
  changes.left_behind = find_left_behind(repaired);
  for (const LeftBehind& left : changes.left_behind) {
    if (!contains(repaired.pending.only_copies, left.file)) repaired.pending.only_copies.push_back(left.file);
  }
  repaired.checkpoint.folder.edit().backups = {};
  Prediction prediction = predict(repaired, settings);
  Plan plan = make_plan(std::move(repaired), settings.writes_elsewhere);
  std::erase_if(plan.only_copies, [&](const std::string& name) { return !contains(plan.removed, name); });
  plan.verify = [prediction = std::move(prediction)](Checkpoint written) {
    require_match(prediction, std::move(written));
  };
  return plan;
}

bool Repairer::attempt(CheckpointReport& report, const std::function<void()>& step) {
  try {
    step();
    return true;
  } catch (const Error& error) {
    report.failure = error.what();
    was_interrupted_ = dynamic_cast<const Interrupted*>(&error) != nullptr;
    return false;
  }
}

bool Repairer::resume(CheckpointReport& report) {
  return attempt(report, [&] {
    report.changes = finish_interrupted_repair(disk_, report.location.folder);
    const bool has_moved = !report.changes.written.empty() || !report.changes.removed.empty();
    report.remarks.emplace_back(has_moved ? "Completed a repair that had been interrupted."
                                          : "Deleted the partial output of an interrupted repair.");
  });
}

void Repairer::repair_in_place(Draft repaired, const Settings& settings, CheckpointReport& report) {
  Changes& changes = report.changes;
  const auto carry_out = [&] {
    const Plan plan = checked_plan(std::move(repaired), settings, changes);
    if (options_.dry_run) {
      changes.written = plan.written();
      changes.removed = plan.gone();
      changes.needed_space = plan.size();
    } else {
      add_changes(commit_repair(disk_, plan), changes);
      turn_planned_into(ReportedFix::State::applied, report);
    }
  };
  try {
    if (attempt(report, carry_out)) return;
  } catch (const DataFault& fault) {
    record_fault(fault, report);
  }
  changes.left_behind.clear();
}

void Repairer::add_to_copy(Draft repaired, const Settings& settings, CheckpointReport& report, std::size_t place) {
  copied_.push_back(place);
  if (report.is_blocked) return;
  const Strings training_state = repaired.checkpoint.folder->training.names;
  const Strings components = repaired.checkpoint.folder->components;
  if (!training_state.empty())
    report.remarks.push_back("Training state is not copied to the output: " + listing(training_state) + ".");
  try {
    Plan plan = checked_plan(std::move(repaired), settings, report.changes);
    report.changes.written = plan.written();
    report.changes.removed = plan.gone();
    copy_->add(std::move(plan), training_state, components);
  } catch (const DataFault& fault) {
    record_fault(fault, report);
  }
}

bool Repairer::write_copy(std::span<CheckpointReport> reports) {
  if (std::any_of(copied_.begin(), copied_.end(), [&](std::size_t place) { return reports[place].is_blocked; }))
    return false;
  CheckpointReport& first = reports[copied_[0]];
  try {
    return attempt(first, [&] {
      copy_->add_untouched_files();
      first.changes.not_copied = copy_->uncopied();
      if (!copy_->excluded().empty())
        first.remarks.push_back("Excluded folders are not copied: " + listing(copy_->excluded()) + ".");
      if (!options_.dry_run) copy_->write(disk_);
    });
  } catch (const DataFault& fault) {
    const auto owner = std::find_if(copied_.rbegin(), copied_.rend(), [&](std::size_t place) {
      return fault.path().starts_with(with_slash(reports[place].location.folder));
    });
    record_fault(fault, owner != copied_.rend() ? reports[*owner] : first);
    return false;
  }
}

void Repairer::finish_copy(const std::string& root, std::span<CheckpointReport> reports) {
  if (copied_.empty()) fail("{} only holds checkpoints; name one of them, or add --recursive", root);
  const bool is_done = write_copy(reports);
  bool has_error = false;
  for (const std::size_t place : copied_) {
    CheckpointReport& report = reports[place];
    for (const ReportedFinding& finding : report.findings) has_error = has_error || finding.severity == Severity::error;
    if (!is_done) {
      report.changes = {};
    } else if (options_.dry_run) {
      report.changes.needed_space = copy_->size();
    } else {
      report.changes.destination = options_.output;
      turn_planned_into(ReportedFix::State::applied, report);
    }
  }
  if (is_done) return;
  CheckpointReport& first = reports[copied_[0]];
  first.remarks = {"Nothing was written to " + options_.output + "."};
  // Without an error in the report, the exit status would pass for a copy.
  if (first.failure.empty() && !has_error)
    first.failure = fmt::format("nothing was written to {}, because weights are lost or ambiguous", options_.output);
}

}  // namespace ckpt_doctor
