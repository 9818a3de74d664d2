#include <ostream>
#include <set>

#include "ckpt_doctor/cli/advice.hpp"
#include "ckpt_doctor/cli/config_file.hpp"
#include "ckpt_doctor/cli/repairs.hpp"
#include "ckpt_doctor/io/wording.hpp"
#include "ckpt_doctor/rules/registry.hpp"
#include "ckpt_doctor/scan/discover.hpp"
#include "ckpt_doctor/scan/git_trees.hpp"
#include "ckpt_doctor/scan/scan.hpp"

namespace ckpt_doctor {
namespace {

// A pipeline loads only if its components do. They come after it, so pipelines within pipelines are judged first.
void judge_pipelines(std::span<Outcome> outcomes) {
  for (auto pipeline = outcomes.rbegin(); pipeline != outcomes.rend(); ++pipeline) {
    const Verdict own = pipeline->verdict == Verdict::repaired ? Verdict::healthy : pipeline->verdict;
    for (const std::string& name : pipeline->components) {
      const std::string path = path_below(pipeline->folder, name);
      for (const Outcome& part : std::span(pipeline.base(), outcomes.end())) {
        if (part.path != path || part.verdict == Verdict::repaired || part.verdict <= own) continue;
        pipeline->verdict =
            pipeline->unsound_components.empty() ? part.verdict : std::max(pipeline->verdict, part.verdict);
        pipeline->unsound_components.push_back(name);
      }
    }
  }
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
    try {
      for (std::size_t i = 0; i < paths.size(); ++i) check_path(paths[i], settings[i]);
    } catch (const Error& error) {
      // What was found or repaired until then is still reported.
      if (outcomes_.empty() || elsewhere_) throw;
      failures_.emplace_back(error.what());
    }
    print_report();
    return exit_status();
  }

 private:
  struct Visit {
    std::size_t outcome = 0;
    bool may_write = false;
  };

  void check_path(const std::string& path, const Settings& settings) {
    tree_ = std::make_unique<FileTree>();
    if (invocation_.staged || settings.options.deep)
      tree_ = invocation_.staged ? staged_tree(folder_of(path)) : tree_with_lfs_digests(folder_of(path));
    if (!invocation_.output.empty()) elsewhere_.emplace(invocation_, path);
    const std::size_t first = outcomes_.size();
    bool has_found_any = false;
    const auto take = [&](Checkpoint checkpoint, Placement placement) {
      has_found_any = true;
      const bool is_own = placement != Placement::nested;
      const bool may_write =
          invocation_.fix && (is_own || invocation_.recursive) && (placement != Placement::linked || elsewhere_);
      // Two components may be links to one folder, and each is a part of its own.
      const std::string identity =
          placement == Placement::linked ? checkpoint.folder : resolved_path(checkpoint.folder);
      const auto [visit, is_new] = visits_.try_emplace(join_path(identity, checkpoint.lone_file));
      // A checkpoint that was met as a nested one is taken again when it is named for repair.
      if (has_stopped_ || (!is_new && (visit->second.may_write || !may_write))) return;
      if (!is_new) superseded_.insert(visit->second.outcome);
      visit->second = {outcomes_.size(), may_write};
      const Options options = is_own ? settings.options : settings_for(invocation_, checkpoint.folder).options;
      examine(std::move(checkpoint), options, may_write, placement);
      locate_in_repository(outcomes_.back(), folder_of(path));
    };
    discover(*tree_, path, {take, [&](const std::string& below) { return settings.excludes(below); }});
    // A repository that has no weights yet must not fail its hook.
    if (!has_found_any && !invocation_.staged)
      failures_.push_back("nothing to check in " + path + ": no weights, and no config of a model");
    if (elsewhere_ && has_found_any) elsewhere_->finish(surroundings_.disk, outcomes_);
    const std::span<Outcome> own = std::span(outcomes_).subspan(first);
    if (!invocation_.staged) note_sound_siblings(*tree_, settings.options, own);
    judge_pipelines(own);
  }

  void examine(Checkpoint checkpoint, const Options& options, bool may_write, Placement placement) {
    Outcome outcome;
    outcome.path = checkpoint.path();
    outcome.folder = checkpoint.folder;
    outcome.writes_elsewhere = options.writes_elsewhere;
    outcome.is_partial = !options.select.empty();
    if (may_write && !invocation_.dry_run && !elsewhere_ && checkpoint.store.has_unfinished_repair &&
        settle_interrupted_repair(surroundings_.disk, outcome)) {
      checkpoint = scan_checkpoint(*tree_, checkpoint.folder, checkpoint.lone_file);
    }
    outcome.components = checkpoint.components;
    outcome.lacks_output = !options.writes_elsewhere && needs_output(checkpoint);
    outcome.fix_command = fix_command(invocation_, outcome);
    const std::string keep_flag = holds_kept_file(checkpoint, options) ? " --keep " + shell_path(options.keep) : "";
    if (!options.keep.empty() && !holds_kept_file(checkpoint, options) && (may_write || !invocation_.fix)) {
      outcome.remarks.push_back(fmt::format("--keep {} names no weight file of {}.", options.keep, outcome.path));
    }
    const std::string overruling = keep_flag.empty() ? "" : file_overruling_keep(checkpoint, options);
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
    if (!overruling.empty() && !(diagnosis.repaired && contains(diagnosis.repaired->set_aside, overruling))) {
      outcome.remarks.push_back(fmt::format(
          "In spite of --keep, transformers loads {}, which config.json names in transformers_weights.", overruling));
    }
    if (outcome.verdict == Verdict::healthy && (!outcome.written.empty() || !outcome.removed.empty()))
      outcome.verdict = Verdict::repaired;
    if (unrepaired) {
      elsewhere_->include(std::move(diagnosis.repaired ? *diagnosis.repaired : *unrepaired), options, outcome,
                          outcomes_.size());
    } else if (may_write && diagnosis.repaired && outcome.failure.empty()) {
      repair_in_place(invocation_, options, surroundings_.disk, std::move(*diagnosis.repaired), outcome);
    } else if (invocation_.fix && !may_write && diagnosis.repaired) {
      outcome.remarks.emplace_back(
          placement == Placement::linked
              ? "This folder is a link, so it is repaired only when you name it, or with --output DIR."
              : "Nested checkpoints are repaired only with --recursive.");
    }
    if (!invocation_.staged) note_recent_writes(outcome, surroundings_.now_ns());
    has_stopped_ = outcome.failure.starts_with(interruption_message);
    outcomes_.push_back(std::move(outcome));
  }

  void print_report() {
    for (auto place = superseded_.rbegin(); place != superseded_.rend(); ++place)
      outcomes_.erase(outcomes_.begin() + static_cast<std::ptrdiff_t>(*place));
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
  std::map<std::string, Visit> visits_;  // by resolved path
  std::set<std::size_t> superseded_;
  Strings failures_;
  bool has_stopped_ = false;  // by Ctrl-C
};

}  // namespace

ExitStatus run_check(const Invocation& invocation, Surroundings& surroundings) {
  return CheckCommand(invocation, surroundings).run();
}

}  // namespace ckpt_doctor
