#include <chrono>
#include <map>
#include <set>

#include "api/advice.hpp"
#include "api/bases.hpp"
#include "api/paths.hpp"
#include "api/repairer.hpp"
#include "api/settings_file.hpp"
#include "base/parallel.hpp"
#include "ckpt_doctor/ckpt_doctor.hpp"
#include "rules/registry.hpp"
#include "scan/discover.hpp"
#include "scan/scan.hpp"
#include "source/git.hpp"

namespace ckpt_doctor {
namespace {

// One call of check or repair.
class Run {
 public:
  Run(const Subject& subject, Options options, const Runtime& runtime, bool repairs)
      : subject_(subject),
        report_{std::move(options)},
        runtime_(runtime),
        scope_(runtime),
        repairs_(repairs),
        repairer_(report_.options, disk_of(runtime)),
        bases_(report_.options.base) {}

  Report finish() && {
    // A mistyped path or config file stops the run before anything is repaired.
    const Strings paths = existing_paths(subject_);
    std::vector<PathSettings> settings;
    for (const std::string& path : paths) settings.push_back(settings_for(*subject_.source, path, options()));
    std::vector<CheckpointReport>& checkpoints = report_.checkpoints;
    try {
      for (std::size_t i = 0; i < paths.size(); ++i) visit_path(paths[i], settings[i]);
    } catch (const Error& error) {
      // What was found or repaired until then is still reported.
      if (checkpoints.empty() || makes_copy()) throw;
      report_.failures.emplace_back(error.what());
    }
    for (auto place = superseded_.rbegin(); place != superseded_.rend(); ++place)
      checkpoints.erase(checkpoints.begin() + static_cast<std::ptrdiff_t>(*place));
    for (const CheckpointReport& checkpoint : checkpoints) {
      if (!checkpoint.failure.empty()) report_.failures.push_back("the repair failed: " + checkpoint.failure);
    }
    return std::move(report_);
  }

 private:
  struct Visit {
    std::size_t place = 0;  // in the report
    bool may_write = false;
  };

  [[nodiscard]] const Options& options() const { return report_.options; }
  [[nodiscard]] bool makes_copy() const { return !options().output.empty(); }
  [[nodiscard]] bool is_local() const { return subject_.source == &local_disk(); }

  void visit_path(const std::string& path, const PathSettings& own) {
    const std::string root = folder_of(*subject_.source, path);
    std::unique_ptr<Source> with_git;
    if (is_local() && (subject_.staged || options().deep))
      with_git = subject_.staged ? staged_source(root) : disk_with_lfs_digests(root);
    const Source& source = with_git ? *with_git : *subject_.source;
    if (makes_copy()) repairer_.begin_copy(path);

    const std::size_t first = report_.checkpoints.size();
    bool has_found_any = false;
    const auto take = [&](Checkpoint checkpoint, Placement placement) {
      has_found_any = true;
      const bool is_own = placement != Placement::nested;
      const bool may_write =
          repairs_ && (is_own || options().recursive) && (placement != Placement::linked || makes_copy());
      if (repairer_.was_interrupted() || !is_new_visit(checkpoint, placement, may_write)) return;
      const Settings settings =
          is_own ? own.settings : settings_for(*subject_.source, checkpoint.folder, options()).settings;
      report_.checkpoints.push_back(examine(source, std::move(checkpoint), settings, may_write, placement));
      locate_in_repository(source, report_.checkpoints.back(), root);
    };
    discover(source, path, {take, [&](const std::string& below) {
                              return !own.excluded.empty() && own.excludes(source.resolved(below));
                            }});

    // A repository that has no weights yet must not fail its hook.
    if (!has_found_any && !subject_.staged)
      report_.failures.push_back("nothing to check in " + path + ": no weights, and no config of a model");
    if (makes_copy() && has_found_any) repairer_.finish_copy(path, report_.checkpoints);
    const auto found = std::span(report_.checkpoints).subspan(first);
    if (!subject_.staged) note_usable_siblings(source, own.settings, found);
    judge_pipelines(found);
  }

  // A checkpoint that was met as a nested one is taken again when it is named for repair.
  bool is_new_visit(const Checkpoint& checkpoint, Placement placement, bool may_write) {
    // Two components may be links to one folder, and each is a part of its own.
    const std::string identity =
        placement == Placement::linked ? checkpoint.folder : subject_.source->resolved(checkpoint.folder);
    const auto [visit, is_new] = visits_.try_emplace(join_path(identity, checkpoint.lone_file));
    if (!is_new && (visit->second.may_write || !may_write)) return false;
    if (!is_new) superseded_.insert(visit->second.place);
    visit->second = {report_.checkpoints.size(), may_write};
    return true;
  }

  CheckpointReport examine(const Source& source, Checkpoint checkpoint, Settings settings, bool may_write,
                           Placement placement) {
    CheckpointReport report{{checkpoint.path(), checkpoint.folder}};
    if (may_write && !options().dry_run && !makes_copy() && checkpoint.backups.has_unfinished_repair &&
        repairer_.resume(report))
      checkpoint = scan_checkpoint(source, checkpoint.folder, checkpoint.lone_file);
    settings.base = bases_.base_of(checkpoint, is_local());
    if (settings.base.checkpoint) report.base = settings.base.checkpoint->path();
    std::optional<Checkpoint> unrepaired;
    if (makes_copy() && may_write) unrepaired = checkpoint;
    if (makes_copy() && !may_write) repairer_.leave_out_of_copy(checkpoint);

    std::optional<Checkpoint> repaired = diagnose_into(report, std::move(checkpoint), settings, may_write || !repairs_);
    if (unrepaired) {
      repairer_.add_to_copy(std::move(repaired ? *repaired : *unrepaired), settings, report,
                            report_.checkpoints.size());
    } else if (may_write && repaired && report.failure.empty()) {
      repairer_.repair_in_place(std::move(*repaired), settings, report);
    } else if (repairs_ && !may_write && repaired) {
      report.remarks.emplace_back(
          placement == Placement::linked
              ? "This folder is a link, so it is repaired only when you name it, or with --output DIR."
              : "Nested checkpoints are repaired only with --recursive.");
    }
    const std::chrono::nanoseconds now = std::chrono::system_clock::now().time_since_epoch();
    if (!subject_.staged) note_recent_writes(source, report, runtime_.now_ns.value_or(now.count()));
    return report;
  }

  // Returns the repaired model, if there is one.
  std::optional<Checkpoint> diagnose_into(CheckpointReport& report, Checkpoint checkpoint, const Settings& settings,
                                          bool expects_kept_file) {
    for (const std::string& name : checkpoint.components) {
      const auto folder = checkpoint.component_folders.find(name);
      const bool is_only_config =
          folder != checkpoint.component_folders.end() && folder->second.config && folder->second.entries.size() == 1;
      if (!contains(checkpoint.absent_components, name))
        report.components.push_back({name, std::nullopt, is_only_config});
    }
    report.advice.needs_output = is_local() && !makes_copy() && needs_output(checkpoint);
    report.advice.holds_kept_file = std::any_of(checkpoint.sets.begin(), checkpoint.sets.end(),
                                                [&](const WeightSet& set) { return set.holds_file(settings.keep); });
    if (!settings.keep.empty() && !report.advice.holds_kept_file && expects_kept_file)
      report.remarks.push_back(
          fmt::format("--keep {} names no weight file of {}.", settings.keep, report.location.path));
    const std::string overruling = report.advice.holds_kept_file ? file_overruling_keep(checkpoint, settings) : "";

    Diagnosis diagnosis = diagnose(std::move(checkpoint), settings, all_rules());
    std::set<std::string> ignored;
    for (const ReportedFinding& finding : diagnosis.ignored_blockers) ignored.insert(finding.rule);
    if (!ignored.empty())
      report.remarks.push_back(
          fmt::format("Nothing is repaired or compared with the architecture, because of {}, which you left out.",
                      listing({ignored.begin(), ignored.end()})));
    if (!overruling.empty() && !(diagnosis.repaired && contains(diagnosis.repaired->pending.removed, overruling)))
      report.remarks.push_back(fmt::format(
          "In spite of --keep, transformers loads {}, which config.json names in transformers_weights.", overruling));
    report.findings = std::move(diagnosis.findings);
    report.ignored_blockers = std::move(diagnosis.ignored_blockers);
    report.is_blocked = diagnosis.is_blocked;
    report.coverage = std::move(diagnosis.coverage);
    return std::move(diagnosis.repaired);
  }

  const Subject& subject_;
  Report report_;
  const Runtime& runtime_;
  RuntimeScope scope_;
  bool repairs_;
  Repairer repairer_;
  Bases bases_;
  std::map<std::string, Visit> visits_;  // by resolved path
  std::set<std::size_t> superseded_;
};

}  // namespace

Report check(const Subject& subject, const Options& options, const Runtime& runtime) {
  if (!options.output.empty()) fail("only a repair writes to an output folder");
  if (subject.staged && subject.source != &local_disk()) fail("only a work tree on the local disk has staged files");
  return Run(subject, options, runtime, false).finish();
}

Report repair(const Subject& subject, const Options& options, const Runtime& runtime) {
  if (subject.staged)
    fail("--staged never writes, since a hook's rollback could leave half a repair; run --fix on its own");
  if (subject.source != &local_disk()) fail("only files on the local disk can be repaired");
  if (!options.output.empty() && subject.paths.size() > 1) fail("--output goes with one PATH");
  return Run(subject, options, runtime, true).finish();
}

}  // namespace ckpt_doctor
