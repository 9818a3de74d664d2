#include "ckpt_doctor/cli/repairs.hpp"

#include "ckpt_doctor/engine/prediction.hpp"
#include "ckpt_doctor/io/wording.hpp"
#include "ckpt_doctor/repair/transaction.hpp"
#include "ckpt_doctor/rules/registry.hpp"

namespace ckpt_doctor {
namespace {

void mark_repaired(Outcome& outcome) {
  bool has_fixed = false;
  for (Finding& finding : outcome.findings) {
    if (finding.fix && finding.fix->is_planned) has_fixed = finding.fix->is_applied = true;
  }
  if (has_fixed && outcome.verdict == Verdict::repairable) outcome.verdict = Verdict::repaired;
}

// Damage that only the repair's own reading reveals is a finding like any other.
void record_fault(const DataFault& fault, Outcome& outcome) {
  for (Finding& finding : outcome.findings) {
    if (finding.fix) finding.fix->is_planned = false;
  }
  outcome.findings.insert(outcome.findings.begin(), finding_of(fault, outcome.folder));
  outcome.verdict = Verdict::damaged;
  outcome.is_blocked = true;
}

bool has_error(const Outcome& outcome) {
  return std::any_of(outcome.findings.begin(), outcome.findings.end(),
                     [](const Finding& finding) { return finding.severity == Severity::error; });
}

// The plan, with its account of the tensors and the check that its files must pass.
Plan checked_plan(Checkpoint repaired, const Options& options, Outcome& outcome) {
  outcome.left_behind = find_left_behind(repaired);
  for (const LeftBehind& left : outcome.left_behind) {
    if (!contains(repaired.only_copies, left.file)) repaired.only_copies.push_back(left.file);
  }
  repaired.store = {};
  Prediction prediction(repaired, options, all_rules());
  Plan plan = make_plan(std::move(repaired), options.writes_elsewhere);
  std::erase_if(plan.only_copies, [&](const std::string& name) { return !contains(plan.removed, name); });
  plan.verify = [prediction = std::move(prediction)](Checkpoint written) {
    prediction.require_borne_out(std::move(written));
  };
  return plan;
}

void record_changes(const Changes& changes, Outcome& outcome) {
  for (const std::string& name : changes.removed) std::erase(outcome.written, name);
  for (const std::string& name : changes.written) {
    if (!contains(outcome.written, name)) outcome.written.push_back(name);
  }
  outcome.removed.insert(outcome.removed.end(), changes.removed.begin(), changes.removed.end());
  if (!changes.originals.empty()) outcome.originals = changes.originals;
}

}  // namespace

bool settle_interrupted_repair(Disk& disk, Outcome& outcome) {
  try {
    const Changes changes = finish_interrupted_repair(disk, outcome.folder);
    record_changes(changes, outcome);
    const bool has_moved = !changes.written.empty() || !changes.removed.empty();
    outcome.remarks.emplace_back(has_moved ? "Completed a repair that had been interrupted."
                                           : "Deleted the partial output of an interrupted repair.");
    return true;
  } catch (const Error& error) {
    outcome.failure = error.what();
    return false;
  }
}

void repair_in_place(const Invocation& invocation, const Options& options, Disk& disk, Checkpoint repaired,
                     Outcome& outcome) {
  try {
    const Plan plan = checked_plan(std::move(repaired), options, outcome);
    if (invocation.dry_run) {
      outcome.is_dry_run = true;
      outcome.written = plan.written();
      outcome.removed = plan.gone();
      outcome.needed_space = plan.size();
      return;
    }
    record_changes(commit_repair(disk, plan), outcome);
    return mark_repaired(outcome);
  } catch (const DataFault& fault) {
    record_fault(fault, outcome);
  } catch (const Error& error) {
    outcome.failure = error.what();
  }
  outcome.left_behind.clear();
}

void RepairElsewhere::include(Checkpoint repaired, const Options& options, Outcome& outcome, std::size_t place) {
  included_.push_back(place);
  if (outcome.is_blocked) return;
  const Strings training_state = repaired.training_state;
  if (!training_state.empty())
    outcome.remarks.push_back("Training state is not copied to the output: " + listing(training_state) + ".");
  try {
    Plan plan = checked_plan(std::move(repaired), options, outcome);
    outcome.written = plan.written();
    outcome.removed = plan.gone();
    folder_.add(std::move(plan), training_state, outcome.components);
  } catch (const DataFault& fault) {
    record_fault(fault, outcome);
  }
}

void RepairElsewhere::leave_out(const Checkpoint& nested) {
  const auto is_model = [](const WeightSet& set) { return set.family != Family::standalone; };
  if (!nested.training_state.empty() || std::any_of(nested.sets.begin(), nested.sets.end(), is_model))
    folder_.leave_out(nested.folder);
}

void RepairElsewhere::finish(Disk& disk, std::vector<Outcome>& outcomes) {
  if (included_.empty())
    fail("{} only holds checkpoints; name one of them, or add --recursive", paths_of(invocation_)[0]);
  Outcome& first = outcomes[included_[0]];
  bool is_done = false;
  try {
    if (std::none_of(included_.begin(), included_.end(),
                     [&](std::size_t place) { return outcomes[place].is_blocked; })) {
      const Strings uncopied = folder_.add_untouched_files();
      if (!uncopied.empty())
        first.remarks.push_back(
            "Not copied, being special files or links to other folders or to nothing: " + listing(uncopied) + ".");
      if (!invocation_.dry_run) folder_.write(disk);
      is_done = true;
    }
  } catch (const DataFault& fault) {
    const auto owner = std::find_if(included_.rbegin(), included_.rend(), [&](std::size_t place) {
      return fault.path().starts_with(with_slash(outcomes[place].folder));
    });
    record_fault(fault, owner != included_.rend() ? outcomes[*owner] : first);
  } catch (const Error& error) {
    first.failure = error.what();
  }
  if (!is_done) {
    first.remarks = {"Nothing was written to " + invocation_.output + "."};
    // Without an error in the report, the exit status would pass for a copy.
    if (first.failure.empty() &&
        std::none_of(included_.begin(), included_.end(), [&](std::size_t place) { return has_error(outcomes[place]); }))
      first.failure =
          fmt::format("nothing was written to {}, because weights are lost or ambiguous", invocation_.output);
  }
  for (const std::size_t place : included_) {
    Outcome& outcome = outcomes[place];
    if (!is_done) {
      outcome.left_behind.clear();
      outcome.written.clear();
      outcome.removed.clear();
    } else if (invocation_.dry_run) {
      outcome.is_dry_run = true;
      outcome.needed_space = folder_.size();
    } else {
      outcome.destination = invocation_.output;
      mark_repaired(outcome);
    }
  }
}

}  // namespace ckpt_doctor
