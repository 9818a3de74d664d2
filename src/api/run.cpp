#include "api/run.hpp"

#include <atomic>
#include <map>
#include <mutex>
#include <set>

#include "api/advice.hpp"
#include "api/bases.hpp"
#include "api/cache_blobs.hpp"
#include "api/examine.hpp"
#include "api/originals.hpp"
#include "api/places.hpp"
#include "api/repairer.hpp"
#include "api/settings_file.hpp"
#include "api/trials.hpp"
#include "base/executor.hpp"
#include "ckpt_doctor/ckpt_doctor.hpp"
#include "read/json_files.hpp"
#include "scan/discover.hpp"
#include "scan/scan.hpp"
#include "source/git.hpp"
#include "source/hub/cache.hpp"
#include "source/local_disk.hpp"

namespace ckpt_doctor {
namespace {

bool is_in_cache(const CheckpointReport& report) { return is_cache_snapshot(report.location.folder); }

bool has_flag_to_obey(const Options& options) {
  return !options.dtype.empty() || !options.max_shard_size.empty() || !options.keep.empty() || options.keep_tied ||
         !options.base.empty() || options.targets;
}

// A place that was named, and what the walk below it has met.
struct Walk {
  const Place& place;
  PathSettings settings;
  std::string root{};  // the folder, or the one that holds the file
  std::string resolved_root{};
  std::unique_ptr<Source> with_git{};
  std::string git_remark{};
  Strings excluded{};

  [[nodiscard]] const Source& source() const { return with_git ? *with_git : *place.source; }
};

// A checkpoint that a walk has met.
struct Visit {
  const Walk& walk;
  PathSettings own;
  Request request;
  std::string lone_file;
  bool resumes;              // an interrupted repair is finished first
  bool reads_again = false;  // before it is repaired
};

// One call of check or repair. It takes each checkpoint through the steps, and gathers the reports.
class Run {
 public:
  Run(RunKind kind, Options options, Bases& bases)
      : report_{std::move(options)},
        repairs_(kind == RunKind::repair),
        is_staged_(kind == RunKind::check_staged),
        waits_(repairs_ && has_flag_to_obey(report_.options)),
        repairer_(report_.options, disk_of(RuntimeScope::current())),
        bases_(bases),
        originals_(report_.options.source, bases) {}

  Report finish(const std::vector<Place>& places) && {
    // A mistyped config file stops the run before anything is repaired.
    std::vector<Walk> walks;
    for (const Place& place : places) walks.push_back({place, settings_at(place, place.path)});
    if (options().run) {
      const auto folder = [](const Place& place) { return folder_of(*place.source, place.path); };
      trials_.emplace(options(), repairer_, transformed(places, folder));
    }
    std::vector<CheckpointReport>& checkpoints = report_.checkpoints;
    const bool has_seen_all = attempt([&] { std::ranges::for_each(walks, [&](Walk& walk) { walk_below(walk); }); });
    const Strings refusals = flag_tally_.refusals();
    if (waits_ && has_seen_all && !refusals.empty() && std::ranges::none_of(checkpoints, &CheckpointReport::is_blocked))
      fail("{}", join(refusals, "; "));
    attempt([&] { stop_waiting(); });
    for (auto place = superseded_.rbegin(); place != superseded_.rend(); ++place)
      checkpoints.erase(checkpoints.begin() + static_cast<std::ptrdiff_t>(*place));
    for (const CheckpointReport& checkpoint : checkpoints) {
      if (!checkpoint.failure.empty()) report_.failures.push_back("the repair failed: " + checkpoint.failure);
    }
    if (!report_.has_open(Severity::error))
      std::ranges::move(flag_tally_.refusals(), std::back_inserter(report_.failures));
    return std::move(report_);
  }

 private:
  [[nodiscard]] const Options& options() const { return report_.options; }
  [[nodiscard]] bool makes_copy() const { return !options().output.empty(); }
  [[nodiscard]] bool verifies_blobs(const Place& place) const {
    return options().deep && place.is_local() && !is_staged_ && !repairs_;
  }

  [[nodiscard]] PathSettings settings_at(const Place& place, const std::string& path) const {
    return place.uploaded.empty() ? settings_for(*place.source, path, options())
                                  : settings_for(local_disk(), place.before_upload(path), options());
  }

  // A plain check mostly waits for the disk. The other kinds keep the cores busy, or change things.
  [[nodiscard]] bool is_concurrent() const { return !repairs_ && !is_staged_ && !options().deep; }

  [[nodiscard]] PathSettings settings_below(const Walk& walk, const Folder& folder) const {
    bool may_differ = !relative_path(walk.resolved_root, folder.resolved_path);
    for (std::string path = folder.resolved_path; !may_differ && path != walk.resolved_root; path = parent_of(path))
      may_differ = walk.place.source->status(join_path(path, settings_name)).exists();
    return may_differ ? settings_at(walk.place, folder.path) : walk.settings;
  }

  // After a failure, what was found or repaired until then is still reported.
  bool attempt(const std::function<void()>& steps) {
    try {
      steps();
      return true;
    } catch (const Error& error) {
      const bool is_refusal = waits_ && dynamic_cast<const RefusedFlag*>(&error) != nullptr;
      if (report_.checkpoints.empty() || makes_copy() || is_refusal) throw;
      report_.failures.emplace_back(error.what());
      return false;
    }
  }

  void stop_waiting() {
    waits_ = false;
    for (const auto& step : std::exchange(waiting_, {})) step();
  }

  void walk_below(Walk& walk) {
    const Place& place = walk.place;
    walk.root = folder_of(*place.source, place.path);
    if (place.is_local() && (is_staged_ || options().deep))
      walk.with_git = is_staged_ ? staged_source(walk.root) : disk_with_digests(walk.root, walk.git_remark);
    if (makes_copy()) repairer_.begin_copy(place.path);
    walk.resolved_root = walk.source().resolved(walk.root);

    const std::size_t first = report_.checkpoints.size();
    std::atomic<bool> has_found_any = false;
    const auto examine_one = [&](Checkpoint checkpoint, Placement placement) {
      has_found_any = true;
      return take(walk, std::move(checkpoint), placement);
    };
    std::mutex exclusion_mutex;
    const auto is_excluded = [&](const std::string& below) {
      if (walk.settings.excluded.empty() ||
          !walk.settings.excludes(place.uploaded.empty() ? walk.source().resolved(below)
                                                         : resolved_path(place.before_upload(below))))
        return false;
      const std::lock_guard lock(exclusion_mutex);
      walk.excluded.push_back(below);
      return true;
    };
    discover(walk.source(), place.path, {examine_one, is_excluded, is_concurrent(), tokenizers_});

    // A repository that has no weights yet must not fail its hook.
    if (!has_found_any && !is_staged_)
      report_.failures.push_back("nothing to check in " + place.path + ": no weights, and no config of a model");
    if (!walk.excluded.empty() && report_.checkpoints.size() == first)
      report_.checkpoints.push_back({{place.path, walk.root}});
    waiting_.emplace_back(
        [this, &walk, first, count = report_.checkpoints.size() - first, has_copy = makes_copy() && has_found_any] {
          if (has_copy) repairer_.finish_copy(walk.place.path, walk.excluded, report_.checkpoints);
          if (trials_) try_models(first, count);
          if (count > 0) advise(walk, std::span(report_.checkpoints).subspan(first, count));
        });
    if (!waits_) stop_waiting();
  }

  void try_models(std::size_t first, std::size_t count) {
    for (std::size_t place = first; place < first + count; ++place) {
      if (const auto entry = untried_.extract(place))
        trials_->try_model(entry.mapped(), report_.checkpoints[place], report_.failures);
    }
  }

  void advise(const Walk& walk, std::span<CheckpointReport> found) {
    const Place& place = walk.place;
    if (!is_staged_) note_usable_siblings(walk.source(), walk.settings.settings, found);
    if (verifies_blobs(place) && std::ranges::any_of(found, is_in_cache))
      blobs_.verify_others(place.path, walk.settings.settings, found);
    if (place.address) advise_on_hub(place, found);
    if (!place.remark.empty()) found[0].remarks.push_back(place.remark);
    if (!walk.excluded.empty()) note_exclusions(walk.settings.file(), walk.excluded, found[0]);
    if (!walk.git_remark.empty()) found[0].remarks.push_back(walk.git_remark);
    judge_pipelines(found);
  }

  Discovery::Step take(const Walk& walk, Checkpoint checkpoint, Placement placement) {
    const Folder& folder = *checkpoint.folder;
    const bool is_own = placement != Placement::nested;
    // A folder of data or logs is checked for its pickles, and is not published.
    const bool is_taken = is_own || (options().recursive && (!makes_copy() || holds_model(checkpoint)));
    const bool is_source = repairs_ && !makes_copy() && originals_.is_part_of_source(checkpoint);
    if (is_source && is_own)
      throw RefusedFlag(fmt::format("--fix would change the source in {}; name the file to repair, or add --output DIR",
                                    folder.path));
    const bool may_write = repairs_ && is_taken && !is_source && (placement != Placement::linked || makes_copy());
    // Two components may be links to one folder, and each is a part of its own.
    std::string identity =
        join_path(placement == Placement::linked ? folder.path : folder.resolved_path, folder.lone_file);
    if (!is_concurrent() && (repairer_.was_interrupted() || !is_new_visit(identity, may_write))) return [] {};
    const bool is_named = is_own && !options().recursive;
    Visit visit{walk, is_own ? walk.settings : settings_below(walk, folder),
                !is_named  ? Request::none
                : repairs_ ? Request::repair
                           : Request::check,
                folder.lone_file, folder.backups.has_unfinished_repair && !options().dry_run && !makes_copy()};
    // A run's earlier steps are meant to differ from the source, unlike the conversions in a subfolder.
    if (is_taken || (!checkpoint.self_contained.empty() && checkpoint.sets.empty()))
      visit.own.settings.source = originals_.of(checkpoint);
    // Meta publishes its own format in a subfolder of the model that a target loads.
    if (!is_own && folder.params && walk.source().status(join_path(parent_of(folder.path), config_name())).exists())
      visit.own.settings.targets.clear();
    visit.own.settings.is_copied = may_write && makes_copy();
    if (verifies_blobs(walk.place)) blobs_.before_rules(checkpoint);
    // A copy is written even if there is nothing to repair.
    std::optional<Draft> unrepaired = may_write && makes_copy() ? std::optional(Draft{checkpoint}) : std::nullopt;
    Diagnosis diagnosis = judge(visit, std::move(checkpoint));
    CheckpointReport& report = diagnosis.report;
    auto untried = trials_ ? std::optional(TrialSubject{visit.own.settings, visit.lone_file, may_write}) : std::nullopt;
    if (may_write && (diagnosis.repaired || unrepaired || visit.resumes)) {
      queue_writing(std::move(visit), std::move(diagnosis.repaired ? diagnosis.repaired : unrepaired));
    } else {
      if (diagnosis.repaired && repairs_ && (!options().recursive || placement == Placement::linked))
        report.remarks.emplace_back(
            placement == Placement::linked
                ? "This folder is a link, so it is repaired only when you name it, or with --output DIR."
                : "Nested checkpoints are repaired only with --recursive.");
      complete(walk, report);
    }
    return [&, identity = std::move(identity), report = std::move(report), untried = std::move(untried)]() mutable {
      if (is_concurrent() && !is_new_visit(identity, false)) return;
      if (verifies_blobs(walk.place)) blobs_.after_rules(report);
      if (untried) untried_.emplace(report_.checkpoints.size(), std::move(*untried));
      report_.checkpoints.push_back(std::move(report));
      // With --recursive, a flag that one checkpoint obeys is never refused.
      if (repairs_ && (!waits_ || (options().recursive && flag_tally_.are_all_obeyed()))) stop_waiting();
    };
  }

  // A checkpoint that was met as a nested one is taken again when it is named for repair.
  bool is_new_visit(const std::string& identity, bool may_write) {
    const auto [met, is_new] = met_.try_emplace(identity);
    if (!is_new && (met->second.may_write || !may_write)) return false;
    if (!is_new) superseded_.insert(met->second.place);
    met->second = {report_.checkpoints.size(), may_write};
    return true;
  }

  Diagnosis judge(Visit& visit, Checkpoint checkpoint) {
    const Place& place = visit.walk.place;
    visit.own.settings.base = bases_.base_of(checkpoint, place.is_local() || !place.uploaded.empty());
    const bool is_lone_pickle =
        !checkpoint.folder->lone_file.empty() && !checkpoint.sets.empty() && checkpoint.sets[0].is_pickle();
    Diagnosis diagnosis = examine(std::move(checkpoint), visit.own.settings, options(), visit.request, flag_tally_);
    CheckpointReport& report = diagnosis.report;
    report.skipped = visit.own.skipped;
    if (place.is_local() && !makes_copy() && !report.findings.empty() &&
        (is_lone_pickle || needs_output(report.location.folder)))
      report.advice.output = free_output_name(report.location);
    return diagnosis;
  }

  // For the checkpoint that is reported next. Of the repairs in place that wait, only the first keeps its draft: an
  // earlier one may change a later one's folder, and memory must not grow with their number.
  void queue_writing(Visit visit, std::optional<Draft> draft) {
    visit.reads_again = !waiting_.empty() && !makes_copy();
    if (visit.reads_again) draft.reset();
    waiting_.emplace_back(
        [this, visit = std::move(visit), draft = std::move(draft), place = report_.checkpoints.size()]() mutable {
          if (!repairer_.was_interrupted()) write(visit, std::move(draft), place);
        });
  }

  void write(Visit& visit, std::optional<Draft> draft, std::size_t place) {
    CheckpointReport& report = report_.checkpoints[place];
    const std::optional<Changes> resumed = visit.resumes ? repairer_.resume(report) : std::nullopt;
    if (resumed || (visit.reads_again && report.failure.empty())) {
      Diagnosis again = judge(visit, scan_checkpoint(visit.walk.source(), report.location.folder, visit.lone_file));
      report = std::move(again.report);
      draft = std::move(again.repaired);
    }
    if (resumed) note_resumed(*resumed, report);
    if (draft && makes_copy()) {
      repairer_.add_to_copy(std::move(*draft), visit.own.settings, report, place);
    } else if (draft && report.failure.empty()) {
      repairer_.repair_in_place(std::move(*draft), visit.own.settings, report);
    }
    complete(visit.walk, report);
  }

  void complete(const Walk& walk, CheckpointReport& report) const {
    if (!is_staged_ && !walk.place.address) note_recent_writes(walk.source(), report);
    locate_in_repository(walk.source(), report, walk.root);
  }

  struct Met {
    std::size_t place = 0;  // in the report
    bool may_write = false;
  };

  Report report_;
  bool repairs_;
  bool is_staged_;
  // A flag must be refused before the first of several checkpoints is changed, so writing waits until none can be.
  bool waits_;
  std::vector<std::function<void()>> waiting_;
  Repairer repairer_;
  Bases& bases_;
  Originals originals_;
  std::optional<Trials> trials_;
  std::map<std::size_t, TrialSubject> untried_;  // by place in the report
  CacheBlobs blobs_;
  FlagTally flag_tally_;
  std::shared_ptr<TokenizerFiles> tokenizers_ = std::make_shared<TokenizerFiles>();
  std::map<std::string, Met> met_;  // by resolved path
  std::set<std::size_t> superseded_;
};

}  // namespace

Report run_over(const std::vector<Place>& places, RunKind kind, const Options& options, Bases& bases) {
  return Run(kind, options, bases).finish(places);
}

}  // namespace ckpt_doctor
