#include "api/repairer.hpp"

#include "base/reading.hpp"
#include "engine/diagnose.hpp"
#include "rules/registry.hpp"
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

}  // namespace

void add_changes(const Changes& later, Changes& all) {
  for (const std::string& name : later.removed) std::erase(all.written, name);
  for (const std::string& name : later.written) {
    if (!contains(all.written, name)) all.written.push_back(name);
  }
  all.removed.insert(all.removed.end(), later.removed.begin(), later.removed.end());
  if (!later.originals.empty()) all.originals = later.originals;
}

bool Repairer::attempt(const std::vector<CheckpointReport*>& reports, const std::function<void()>& step) {
  try {
    step();
    return true;
  } catch (const Error& error) {
    reports[0]->failure = error.what();
    was_interrupted_ = dynamic_cast<const Interrupted*>(&error) != nullptr;
  } catch (const DataFault& fault) {
    const auto owner = std::find_if(reports.rbegin(), reports.rend(), [&](const CheckpointReport* report) {
      return fault.path().starts_with(with_slash(report->location.folder));
    });
    record_fault(fault, owner != reports.rend() ? **owner : *reports[0]);
  }
  return false;
}

void Repairer::note_success(CheckpointReport& report, std::uint64_t size) const {
  if (options_.dry_run) {
    report.changes.needed_space = size;
  } else {
    report.changes.destination = options_.output;
    turn_planned_into(ReportedFix::State::applied, report);
  }
}

std::optional<Changes> Repairer::resume(CheckpointReport& report) {
  std::optional<Changes> changes;
  attempt({&report}, [&] { changes = finish_interrupted_repair(disk_, report.location.folder); });
  return changes;
}

void note_resumed(const Changes& changes, CheckpointReport& report) {
  report.changes = changes;
  const bool has_moved = !changes.written.empty() || !changes.removed.empty();
  report.remarks.emplace(report.remarks.begin(), has_moved ? "Completed a repair that had been interrupted."
                                                           : "Deleted the partial output of an interrupted repair.");
}

void Repairer::repair_in_place(Draft repaired, const Settings& settings, CheckpointReport& report) {
  attempt({&report}, [&] {
    const Plan plan = make_plan(std::move(repaired), settings);
    add_changes(options_.dry_run ? plan.changes() : commit_repair(disk_, plan), report.changes);
    report.changes.left_behind = plan.left_behind;
    note_success(report, plan.size());
  });
}

void Repairer::add_to_copy(Draft repaired, const Settings& settings, CheckpointReport& report, std::size_t place) {
  copied_.push_back(place);
  if (report.is_blocked) return;
  try {
    ModelFiles files = model_files_of(repaired);
    if (!files.training_state.empty())
      report.remarks.push_back(
          "The trainer's own files are not copied to the output: " + listing(files.training_state) + ".");
    Plan plan = make_plan(std::move(repaired), settings);
    report.changes = plan.changes();
    models_.push_back({std::move(files), std::move(plan)});
  } catch (const DataFault& fault) {
    record_fault(fault, report);
  }
}

void Repairer::finish_copy(const std::string& root, const Strings& excluded, std::span<CheckpointReport> reports) {
  if (copied_.empty()) fail("{} only holds checkpoints; name one of them, or add --recursive", root);
  const auto copied = transformed(copied_, [&](std::size_t place) { return &reports[place]; });
  CheckpointReport& first = *copied[0];
  const auto write = [&] {
    Copy copy = lay_out_copy(folder_of(local_disk(), root), std::move(models_), excluded);
    if (copy.plan.outputs.empty())
      fail("{} has no model of its own to copy; name a checkpoint in it, or add --recursive", root);
    for (const SourceEntry& entry : copy.uncopied) first.changes.not_copied.push_back(entry.name);
    if (!copy.excluded.empty())
      first.remarks.push_back("Excluded folders are not copied: " + listing(copy.excluded) + ".");
    const std::uint64_t size = copy.plan.size();
    if (!options_.dry_run) publish(disk_, std::move(copy.plan), output_);
    for (CheckpointReport* report : copied) note_success(*report, size);
  };
  if (std::ranges::none_of(copied, &CheckpointReport::is_blocked) && attempt(copied, write)) return;
  bool has_error = false;
  for (CheckpointReport* report : copied) {
    has_error = has_error || std::ranges::count(report->findings, Severity::error, &Problem::severity) > 0;
    report->changes = {};
  }
  first.remarks = {"Nothing was written to " + options_.output + "."};
  // Without an error in the report, the exit status would pass for a copy.
  if (first.failure.empty() && !has_error)
    first.failure = fmt::format("nothing was written to {}, because weights are lost or ambiguous", options_.output);
}

}  // namespace ckpt_doctor
