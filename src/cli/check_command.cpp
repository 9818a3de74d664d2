#include <ostream>
#include <set>

#include "ckpt_doctor/cli/config_file.hpp"
#include "ckpt_doctor/cli/repairs.hpp"
#include "ckpt_doctor/repair/session.hpp"
#include "ckpt_doctor/scan/discover.hpp"
#include "ckpt_doctor/scan/git_trees.hpp"
#include "ckpt_doctor/scan/scan.hpp"

namespace ckpt_doctor {
namespace {

bool is_numbered_checkpoint(std::string_view name) {
  return matches_glob("*checkpoint*#", name) || matches_glob("*step*#", name) || matches_glob("*epoch*#", name);
}

class CheckCommand {
 public:
  CheckCommand(const Invocation& invocation, Surroundings& surroundings)
      : invocation_(invocation), surroundings_(surroundings) {}

  ExitStatus run() {
    const Strings paths = paths_of(invocation_);
    // A mistyped path or config file stops the run before anything is repaired.
    std::vector<Settings> settings;
    for (const std::string& path : paths) {
      if (!link_status_of(path).exists()) fail("{}: {}", path, system_message(link_status_of(path).error));
      settings.push_back(settings_for(invocation_, path));
    }
    for (std::size_t i = 0; i < paths.size(); ++i) check_path(paths[i], settings[i]);
    print_report();
    return exit_status();
  }

 private:
  void check_path(const std::string& path, const Settings& settings) {
    tree_ = std::make_unique<FileTree>();
    if (invocation_.staged || settings.options.deep)
      tree_ = invocation_.staged ? staged_tree(folder_of(path)) : tree_with_lfs_digests(folder_of(path));
    if (!invocation_.output.empty()) elsewhere_.emplace(invocation_, path);
    const std::size_t first = outcomes_.size();
    bool has_found_any = false;
    const auto take = [&](Checkpoint checkpoint, Placement placement) {
      has_found_any = true;
      const bool may_write = invocation_.fix && (placement == Placement::named || invocation_.recursive);
      const auto [seen, is_new] =
          seen_.try_emplace(join_path(resolved_path(checkpoint.folder), checkpoint.lone_file), may_write);
      // A checkpoint that was met as a nested one is taken again when it is named for repair.
      if (!is_new && (seen->second || !may_write)) return;
      if (!is_new) superseded_.insert(seen->first);
      seen->second = may_write;
      const Options options =
          placement == Placement::named ? settings.options : settings_for(invocation_, checkpoint.folder).options;
      if (!has_stopped_) examine(std::move(checkpoint), options, may_write);
    };
    discover(*tree_, path, {[&](const std::string& below) { return settings.excludes(below); }, take});
    // A repository that has no weights yet must not fail its hook.
    if (!has_found_any && !invocation_.staged)
      failures_.push_back("nothing to check in " + path + ": no weights, and no config of a model");
    if (elsewhere_ && has_found_any) elsewhere_->finish(surroundings_.disk, outcomes_);
    for (std::size_t i = first; i < outcomes_.size(); ++i) {
      if (outcomes_[i].verdict == Verdict::damaged && !invocation_.staged)
        outcomes_[i].sound_sibling = newest_sound_sibling(outcomes_[i].folder, settings.options);
    }
    for (std::size_t i = outcomes_.size(); i > first; --i) judge_by_components(i - 1);
  }

  // A pipeline loads only if its components do.
  void judge_by_components(std::size_t place) {
    Outcome& pipeline = outcomes_[place];
    const Strings& components = components_.at(pipeline.path);
    if (components.empty() || pipeline.verdict != Verdict::healthy) return;
    for (const std::string& name : components) {
      const std::string path = join_path(pipeline.folder == "." ? "" : pipeline.folder, name);
      for (const Outcome& part : std::span(outcomes_).subspan(place + 1)) {
        if (part.path != path || part.verdict == Verdict::healthy || part.verdict == Verdict::repaired) continue;
        pipeline.unsound_components.push_back(name);
        pipeline.verdict = std::max(pipeline.verdict, part.verdict);
      }
    }
  }

  void examine(Checkpoint checkpoint, const Options& options, bool may_write) {
    Outcome outcome;
    outcome.path = checkpoint.path();
    outcome.folder = checkpoint.folder;
    outcome.writes_elsewhere = options.writes_elsewhere;
    outcome.is_partial = !options.select.empty();
    if (may_write && !invocation_.dry_run && !elsewhere_ && checkpoint.store.has_unfinished_repair &&
        settle_interrupted_repair(surroundings_.disk, outcome)) {
      checkpoint = scan_checkpoint(*tree_, checkpoint.folder, checkpoint.lone_file);
    }
    components_[outcome.path] = checkpoint.components;
    outcome.fix_command = fix_command(checkpoint, options);
    const std::string keep_flag = holds_kept_file(checkpoint, options) ? " --keep " + shell_quote(options.keep) : "";
    if (!options.keep.empty() && !holds_kept_file(checkpoint, options) && (may_write || !invocation_.fix)) {
      outcome.remarks.push_back(fmt::format("--keep {} names no weight file of {}.", options.keep, outcome.path));
    }
    std::optional<Checkpoint> unrepaired;
    if (elsewhere_ && may_write) unrepaired = checkpoint;
    if (elsewhere_ && !may_write) elsewhere_->leave_out(checkpoint);

    Diagnosis diagnosis = diagnose(std::move(checkpoint), options, all_rules());
    outcome.findings = std::move(diagnosis.findings);
    outcome.verdict = diagnosis.verdict;
    // While a choice is open, the commands that are suggested bring their own --keep.
    if (std::all_of(outcome.findings.begin(), outcome.findings.end(), [](const Finding& finding) {
          return finding.choices.empty() || (finding.fix && finding.fix->is_safe());
        }))
      outcome.fix_command += keep_flag;
    outcome.is_blocked = diagnosis.is_blocked;
    outcome.remarks.insert(outcome.remarks.end(), diagnosis.remarks.begin(), diagnosis.remarks.end());
    if (outcome.verdict == Verdict::healthy && (!outcome.written.empty() || !outcome.removed.empty()))
      outcome.verdict = Verdict::repaired;
    if (unrepaired) {
      elsewhere_->include(std::move(diagnosis.repaired ? *diagnosis.repaired : *unrepaired), outcome, outcomes_.size());
    } else if (may_write && diagnosis.repaired && outcome.failure.empty()) {
      repair_in_place(invocation_, surroundings_.disk, std::move(*diagnosis.repaired), outcome);
    } else if (invocation_.fix && !may_write && diagnosis.repaired) {
      outcome.remarks.emplace_back("Nested checkpoints are repaired only with --recursive.");
    }
    has_stopped_ = outcome.failure.starts_with(interruption_message);
    outcomes_.push_back(std::move(outcome));
  }

  static bool holds_kept_file(const Checkpoint& checkpoint, const Options& options) {
    return std::any_of(checkpoint.sets.begin(), checkpoint.sets.end(),
                       [&](const WeightSet& set) { return set.holds_file(options.keep); });
  }

  [[nodiscard]] std::string fix_command(const Checkpoint& checkpoint, const Options& options) const {
    const std::string path = checkpoint.path();
    std::string command = "ckpt-doctor check " + shell_quote(path.starts_with('-') ? "./" + path : path) + " --fix" +
                          invocation_.shaping_flags;

    const bool is_lone_pickle =
        !checkpoint.lone_file.empty() && !checkpoint.sets.empty() && checkpoint.sets[0].is_pickle();
    if (!options.writes_elsewhere &&
        (is_lone_pickle || is_cache_snapshot(checkpoint.folder) || ::access(checkpoint.folder.c_str(), W_OK) != 0))
      command += " --output DIR";
    return command;
  }

  // Among the numbered checkpoints inside a damaged folder, or beside it if it is one of them.
  std::string newest_sound_sibling(const std::string& folder, Options options) {
    const std::string parent = is_numbered_checkpoint(base_name(folder)) ? parent_of(folder) : folder;
    const auto [known, is_new] = sound_children_.try_emplace(parent);
    if (!is_new || ::access(parent.c_str(), R_OK) != 0 || status_of(parent).type != FileType::folder)
      return known->second;
    options.keep.clear();
    const Strings names = list_folder(parent);
    for (auto name = names.rbegin(); name != names.rend() && known->second.empty(); ++name) {
      const std::string path = join_path(parent == "." ? "" : parent, *name);
      if (!is_numbered_checkpoint(*name) || link_status_of(path).type != FileType::folder) continue;
      const auto done = std::find_if(outcomes_.begin(), outcomes_.end(),
                                     [&](const Outcome& outcome) { return outcome.path == path; });
      Checkpoint sibling = scan_checkpoint(*tree_, path);
      if (!sibling.expects_weights() || sibling.sets.empty()) continue;
      const Verdict verdict =
          done != outcomes_.end() ? done->verdict : diagnose(std::move(sibling), options, all_rules()).verdict;
      if (verdict != Verdict::damaged && verdict != Verdict::needs_choice) known->second = path;
    }
    return known->second;
  }

  void print_report() {
    for (const std::string& key : superseded_) {
      outcomes_.erase(std::find_if(outcomes_.begin(), outcomes_.end(),
                                   [&](const Outcome& outcome) { return resolved_path(outcome.folder) == key; }));
    }
    const std::string& format = invocation_.format;
    const bool has_colour = surroundings_.is_output_terminal && surroundings_.variable("NO_COLOR").empty() &&
                            surroundings_.variable("TERM") != "dumb";
    if (format == "text") surroundings_.out << text_report(outcomes_, has_colour);
    if (format == "json") surroundings_.out << json_report(outcomes_);
    if (format == "sarif") surroundings_.out << sarif_report(outcomes_, all_rules());
    if (format == "github") surroundings_.out << github_report(outcomes_);
    surroundings_.out.flush();
    for (const Outcome& outcome : outcomes_) {
      if (!outcome.failure.empty()) failures_.push_back("the repair failed: " + outcome.failure);
    }
    for (const std::string& failure : failures_) complain(surroundings_, failure);
  }

  [[nodiscard]] ExitStatus exit_status() const {
    if (!failures_.empty()) return could_not_work;
    const Severity failing = invocation_.strict ? Severity::warning : Severity::error;
    for (const Outcome& outcome : outcomes_) {
      const auto fails = [&](const Finding& finding) { return finding.severity >= failing && !is_fixed(finding); };
      if (std::any_of(outcome.findings.begin(), outcome.findings.end(), fails)) return error_remains;
    }
    return no_error_remains;
  }

  const Invocation& invocation_;
  Surroundings& surroundings_;
  std::unique_ptr<FileTree> tree_;
  std::optional<RepairElsewhere> elsewhere_;
  std::vector<Outcome> outcomes_;
  std::map<std::string, bool> seen_;  // and whether it could be written to
  std::set<std::string> superseded_;
  std::map<std::string, Strings> components_;  // by the path of each outcome
  std::map<std::string, std::string> sound_children_;
  Strings failures_;
  bool has_stopped_ = false;  // by Ctrl-C
};

}  // namespace

ExitStatus run_check(const Invocation& invocation, Surroundings& surroundings) {
  return CheckCommand(invocation, surroundings).run();
}

}  // namespace ckpt_doctor
