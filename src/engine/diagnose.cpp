#include "ckpt_doctor/engine/diagnose.hpp"

#include <array>
#include <map>
#include <set>

#include "ckpt_doctor/engine/edits.hpp"
#include "ckpt_doctor/engine/vetoes.hpp"
#include "ckpt_doctor/io/wording.hpp"

namespace ckpt_doctor {
namespace {

constexpr int most_passes = 64;

struct Record {
  Finding finding;
  Stage stage = Stage::files;
  bool stands = true;  // the latest pass reported it
  bool was_applied = false;
};

bool is_about_ignored_tensors(const Finding& finding, const Options& options) {
  const auto is_ignored = [&](const std::string& tensor) { return options.ignores(finding.rule, tensor); };
  return !finding.tensors.empty() && std::all_of(finding.tensors.begin(), finding.tensors.end(), is_ignored);
}

class Engine {
 public:
  Engine(Checkpoint checkpoint, const Options& options, const std::vector<Rule>& rules)
      : checkpoint_(std::move(checkpoint)), store_(checkpoint_.store), options_(options), rules_(rules) {}

  Diagnosis run() {
    Diagnosis diagnosis;
    const bool has_changed = settle(options_.unsafe_fixes);
    const bool is_blocked =
        any_standing([](const Finding& finding) { return finding.blocks_repair; }) || !hidden_blockers_.empty();
    const bool has_plan = has_changed && !is_blocked;
    diagnosis.is_blocked = is_blocked;
    resolve_vanished(has_plan);

    // What a guess would achieve is worked out too, so that its consequences are not reported as faults of their own.
    const auto has_fix = [](const Finding& finding) { return finding.fix && finding.severity != Severity::note; };
    const bool needs_guess =
        any_standing([&](const Finding& finding) { return has_fix(finding) && is_grave(finding); });
    if (any_standing(has_fix)) {
      if (has_plan) diagnosis.repaired = checkpoint_;
      settle(true);
      resolve_vanished(false);
    } else if (has_plan) {
      diagnosis.repaired = std::move(checkpoint_);
    }

    diagnosis.verdict = has_plan ? Verdict::repairable : Verdict::healthy;
    if (needs_guess || any_standing(is_grave)) diagnosis.verdict = Verdict::needs_choice;
    if (any_standing([](const Finding& finding) { return is_grave(finding) && finding.choices.empty(); })) {
      diagnosis.verdict = Verdict::damaged;
    }
    if (store_.has_begun_moving || (store_.has_unfinished_repair && diagnosis.verdict == Verdict::healthy))
      diagnosis.verdict = Verdict::repairable;
    if (!hidden_blockers_.empty()) {
      diagnosis.verdict = std::max(diagnosis.verdict, is_damage_hidden_ ? Verdict::damaged : Verdict::needs_choice);
      diagnosis.remarks.push_back(
          fmt::format("Nothing is repaired or compared with the architecture, because of {}, which you left out.",
                      listing({hidden_blockers_.begin(), hidden_blockers_.end()})));
    }
    diagnosis.findings = sorted_findings();
    return diagnosis;
  }

 private:
  static bool is_grave(const Finding& finding) { return finding.severity == Severity::error || finding.blocks_repair; }

  template <typename Test>
  [[nodiscard]] bool any_standing(Test test) const {
    return std::any_of(records_.begin(), records_.end(),
                       [&](const Record& record) { return record.stands && test(record.finding); });
  }

  // Returns whether any fix was applied.
  bool settle(bool allows_unsafe) {
    for (int pass = 0; pass < most_passes; ++pass) {
      if (!run_pass(allows_unsafe)) return pass > 0;
    }
    fail("{}: the repairs do not settle; please report this", checkpoint_.path());
  }

  // Runs the stages until one offers a fix, and applies the fixes of that stage's first rule to do so.
  bool run_pass(bool allows_unsafe) {
    for (Record& record : records_) record.stands = false;
    hidden_blockers_.clear();
    is_damage_hidden_ = false;
    const Context context(checkpoint_, options_);
    for (const Stage stage : {Stage::files, Stage::layout, Stage::tensors, Stage::model, Stage::values}) {
      const bool is_masked =
          any_standing([](const Finding& finding) { return finding.blocks_repair; }) || !hidden_blockers_.empty();
      if ((stage == Stage::model && is_masked) || (stage == Stage::values && !options_.deep)) continue;
      for (const Rule& rule : rules_) {
        // A rule that the user left out still guards the repair, if it is about lost or ambiguous weights.
        if (rule.stage == stage && (stage <= Stage::layout || options_.reports(rule.name)))
          record(stage, check(rule, context));
      }
      // A folder that a repair left halfway shows every kind of fault, and has only that one.
      if (store_.has_begun_moving) {
        std::erase_if(records_, [](const Record& record) { return record.finding.rule != "interrupted-repair"; });
        break;
      }
      if (apply_first_fixes(allows_unsafe)) return true;
    }
    return false;
  }

  std::deque<Finding> check(const Rule& rule, const Context& context) {
    Findings findings(rule.name, options_);
    try {
      rule.check(context, findings);
      return findings.take();
    } catch (const DataFault& fault) {
      return {finding_of(fault, checkpoint_.folder)};
    } catch (const ReadError& error) {
      return {finding_of(DataFault(DataFault::Kind::unreadable, error.path(), defect_of(error).message),
                         checkpoint_.folder)};
    }
  }

  void record(Stage stage, std::deque<Finding> found) {
    std::set<std::pair<std::string, std::string>> subjects;
    for (const Finding& finding : found) subjects.emplace(finding.rule, finding.file);
    std::erase_if(records_, [&](const Record& old) {
      return !old.was_applied && subjects.contains({old.finding.rule, old.finding.file});
    });
    for (Finding& finding : found) {
      if (const std::string veto = finding.fix ? veto_of(*finding.fix, checkpoint_, options_) : ""; !veto.empty()) {
        finding.details.push_back(fmt::format("There is no fix while {}.", veto));
        finding.help.clear();
        finding.fix.reset();
      }
      if (options_.reports(finding.rule) && !is_about_ignored_tensors(finding, options_)) {
        records_.push_back({std::move(finding), stage});
      } else if (finding.blocks_repair && stage <= Stage::layout) {
        hidden_blockers_.insert(finding.rule);
        is_damage_hidden_ = is_damage_hidden_ || finding.choices.empty();
      }
    }
  }

  bool apply_first_fixes(bool allows_unsafe) {
    std::string rule;
    for (Record& record : records_) {
      const Finding& finding = record.finding;
      if (!record.stands || !finding.fix || finding.fix->edits.empty() || finding.severity == Severity::note) continue;
      if ((!finding.fix->is_safe() && !allows_unsafe) || (!rule.empty() && rule != finding.rule)) continue;
      rule = finding.rule;
      const std::size_t known = checkpoint_.set_aside.size();
      for (const Edit& edit : finding.fix->edits) apply_edit(checkpoint_, edit);
      for (std::size_t i = known; i < checkpoint_.set_aside.size(); ++i) {
        removals_[checkpoint_.set_aside[i]] = Fix{finding.fix->summary, {}, finding.fix->guess};
      }
      record.was_applied = true;
    }
    return !rule.empty();
  }

  // A finding that is no longer reported was fixed, went with its file, or was only the consequence of another.
  void resolve_vanished(bool is_planned) {
    for (Record& record : records_) {
      if (record.stands) continue;
      Finding& finding = record.finding;
      if (!record.was_applied && removals_.contains(finding.file)) {
        finding.fix = removals_.at(finding.file);
        if (is_planned) finding.help.clear();  // it was about getting the file back
      }
      if (!finding.fix) continue;
      record.was_applied = true;
      finding.fix->is_planned = finding.fix->is_planned || is_planned;
      finding.fix->edits.clear();
    }
    std::erase_if(records_, [](const Record& record) { return !record.stands && !record.finding.fix; });
  }

  // Gravest first; then a finding with a fix of its own before those that it explains; then in the rules' order.
  std::vector<Finding> sorted_findings() {
    const auto rank = [&](const Record& record) {
      const Finding& finding = record.finding;
      const bool is_symptom = record.stage == Stage::files && !record.stands && removals_.contains(finding.file);
      return std::pair(-static_cast<int>(finding.severity), 2 * static_cast<int>(record.stage) + (is_symptom ? 3 : 0));
    };
    std::stable_sort(records_.begin(), records_.end(),
                     [&](const Record& left, const Record& right) { return rank(left) < rank(right); });
    std::vector<Finding> findings;
    findings.reserve(records_.size());
    for (Record& record : records_) findings.push_back(std::move(record.finding));
    return findings;
  }

  Checkpoint checkpoint_;
  StoreSummary store_;
  const Options& options_;
  const std::vector<Rule>& rules_;
  std::vector<Record> records_;
  std::map<std::string, Fix> removals_;  // the fix that set each file aside
  std::set<std::string> hidden_blockers_;
  bool is_damage_hidden_ = false;  // no --keep would settle one of them
};

}  // namespace

std::string_view name_of(Verdict verdict) {
  constexpr std::array names{"healthy", "repairable", "repaired", "needs-choice", "damaged"};
  return names.at(static_cast<std::size_t>(verdict));
}

Diagnosis diagnose(Checkpoint checkpoint, const Options& options, const std::vector<Rule>& rules) {
  return Engine(std::move(checkpoint), options, rules).run();
}

Finding finding_of(const DataFault& fault, const std::string& folder) {
  constexpr std::array rules{"unreadable-file", "malformed-file", "checksum-mismatch", "cast-overflow"};
  const std::string prefix = with_slash(folder);
  Finding finding;
  finding.rule = rules.at(static_cast<std::size_t>(fault.kind()));
  finding.file = fault.path().substr(fault.path().starts_with(prefix) ? prefix.size() : 0);
  finding.message = fmt::format("{} {}", finding.file, fault.what());
  finding.help = fault.kind() == DataFault::Kind::overflow ? "pass --dtype float32 or --dtype bfloat16"
                                                           : "copy or download the file again";
  finding.blocks_repair = true;
  return finding;
}

}  // namespace ckpt_doctor
