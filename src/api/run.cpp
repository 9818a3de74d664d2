#include "api/run.hpp"

#include <atomic>
#include <chrono>
#include <map>
#include <mutex>
#include <set>

#include "api/advice.hpp"
#include "api/bases.hpp"
#include "api/cache_blobs.hpp"
#include "api/examine.hpp"
#include "api/places.hpp"
#include "api/repairer.hpp"
#include "api/settings_file.hpp"
#include "base/executor.hpp"
#include "ckpt_doctor/ckpt_doctor.hpp"
#include "read/json_files.hpp"
#include "scan/discover.hpp"
#include "scan/scan.hpp"
#include "source/git.hpp"
#include "source/local_disk.hpp"
#include "write/session.hpp"

namespace ckpt_doctor {
namespace {

bool is_in_cache(const CheckpointReport& report) { return is_cache_snapshot(report.location.folder); }

bool has_flag_to_obey(const Options& options) {
  return !options.dtype.empty() || !options.keep.empty() || options.keep_tied || !options.base.empty() ||
         options.targets;
}

// One call of check or repair.
class Run {
 public:
  Run(RunKind kind, Options options, Bases& bases)
      : report_{std::move(options)},
        repairs_(kind == RunKind::repair),
        is_staged_(kind == RunKind::check_staged),
        repairer_(report_.options, disk_of(RuntimeScope::current())),
        bases_(bases) {}

  Report finish(const std::vector<Place>& places) && {
    // A mistyped config file stops the run before anything is repaired.
    std::vector<PathSettings> settings;
    for (const Place& place : places) settings.push_back(settings_at(place, place.path));
    std::vector<CheckpointReport>& checkpoints = report_.checkpoints;
    try {
      for (std::size_t i = 0; i < places.size(); ++i) visit_place(places[i], settings[i]);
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
    if (!report_.has_open(Severity::error))
      std::ranges::move(flag_tally_.refusals(), std::back_inserter(report_.failures));
    return std::move(report_);
  }

  // In place of that call, for a dry run. Returns why a flag is refused, if one is.
  std::string refusal_over(const std::vector<Place>& places) && {
    try {
      for (const Place& place : places) visit_place(place, settings_at(place, place.path));
    } catch (const RefusedFlag& refusal) {
      return refusal.what();
    } catch (const Interrupted&) {
      throw;
    } catch (const Error&) {
      return "";  // the real run meets it too, and reports it with what it found
    }
    return std::ranges::any_of(report_.checkpoints, &CheckpointReport::is_blocked) ? ""
                                                                                   : join(flag_tally_.refusals(), "; ");
  }

 private:
  struct Visit {
    std::size_t place = 0;  // in the report
    bool may_write = false;
  };

  [[nodiscard]] const Options& options() const { return report_.options; }
  [[nodiscard]] bool makes_copy() const { return !options().output.empty(); }
  [[nodiscard]] bool verifies_blobs() const { return options().deep && place_->is_local() && !is_staged_ && !repairs_; }

  [[nodiscard]] PathSettings settings_at(const Place& place, const std::string& path) const {
    return place.uploaded.empty() ? settings_for(*place.source, path, options())
                                  : settings_for(local_disk(), place.before_upload(path), options());
  }

  // A plain check mostly waits for the disk. The other kinds keep the cores busy, or change things.
  [[nodiscard]] bool is_concurrent() const { return !repairs_ && !is_staged_ && !options().deep; }

  [[nodiscard]] bool may_have_own_settings(const Checkpoint& checkpoint, const std::string& resolved_root) const {
    if (!relative_path(resolved_root, checkpoint.folder->resolved_path)) return true;
    for (std::string folder = checkpoint.folder->resolved_path; folder != resolved_root; folder = parent_of(folder)) {
      if (place_->source->status(join_path(folder, settings_name)).exists()) return true;
    }
    return false;
  }

  void visit_place(const Place& place, const PathSettings& own) {
    place_ = &place;
    const std::string& path = place.path;
    const std::string root = folder_of(*place.source, path);
    std::unique_ptr<Source> with_git;
    std::string git_remark;
    if (place.is_local() && (is_staged_ || options().deep))
      with_git = is_staged_ ? staged_source(root) : disk_with_digests(root, git_remark);
    const Source& source = with_git ? *with_git : *place.source;
    if (makes_copy()) repairer_.begin_copy(path);

    const std::size_t first = report_.checkpoints.size();
    std::atomic<bool> has_found_any = false;
    const std::string resolved_root = source.resolved(root);
    const auto take = [&](Checkpoint checkpoint, Placement placement) -> Discovery::Step {
      has_found_any = true;
      const bool is_own = placement != Placement::nested;
      // A folder of data or logs is checked for its pickles, and is not published.
      const bool is_taken = is_own || (options().recursive && (!makes_copy() || holds_model(checkpoint)));
      const bool may_write = repairs_ && is_taken && (placement != Placement::linked || makes_copy());
      // Two components may be links to one folder, and each is a part of its own.
      std::string identity =
          join_path(placement == Placement::linked ? checkpoint.folder->path : checkpoint.folder->resolved_path,
                    checkpoint.folder->lone_file);
      if (!is_concurrent() && (repairer_.was_interrupted() || !is_new_visit(identity, may_write))) return [] {};
      const PathSettings settings = is_own || !may_have_own_settings(checkpoint, resolved_root)
                                        ? own
                                        : settings_at(place, checkpoint.folder->path);
      if (verifies_blobs()) blobs_.before_rules(checkpoint);
      CheckpointReport report = treat(source, std::move(checkpoint), settings.settings, may_write, placement);
      report.skipped = settings.skipped;
      return [&, identity = std::move(identity), report = std::move(report)]() mutable {
        if (is_concurrent() && !is_new_visit(identity, false)) return;
        if (verifies_blobs()) blobs_.after_rules(report);
        locate_in_repository(source, report, root);
        report_.checkpoints.push_back(std::move(report));
      };
    };
    std::mutex exclusion_mutex;
    Strings excluded;
    const auto is_excluded = [&](const std::string& below) {
      const bool excludes =
          !own.excluded.empty() &&
          own.excludes(place.uploaded.empty() ? source.resolved(below) : resolved_path(place.before_upload(below)));
      if (!excludes) return false;
      const std::lock_guard lock(exclusion_mutex);
      excluded.push_back(below);
      return true;
    };
    discover(source, path, {take, is_excluded, is_concurrent(), tokenizers_});

    // A repository that has no weights yet must not fail its hook.
    if (!has_found_any && !is_staged_)
      report_.failures.push_back("nothing to check in " + path + ": no weights, and no config of a model");
    if (makes_copy() && has_found_any) repairer_.finish_copy(path, excluded, report_.checkpoints);
    if (!excluded.empty() && report_.checkpoints.size() == first) report_.checkpoints.push_back({{path, root}});
    const auto found = std::span(report_.checkpoints).subspan(first);
    if (!is_staged_) note_usable_siblings(source, own.settings, found);
    if (verifies_blobs() && std::ranges::any_of(found, is_in_cache)) blobs_.verify_others(path, own.settings, found);
    if (place.address) advise_on_hub(place, found);
    if (!place.remark.empty() && !found.empty()) found[0].remarks.push_back(place.remark);
    if (!excluded.empty()) note_exclusions(own.file(), excluded, found[0]);
    if (!git_remark.empty() && !found.empty()) found[0].remarks.push_back(git_remark);
    judge_pipelines(found);
  }

  // A checkpoint that was met as a nested one is taken again when it is named for repair.
  bool is_new_visit(const std::string& identity, bool may_write) {
    const auto [visit, is_new] = visits_.try_emplace(identity);
    if (!is_new && (visit->second.may_write || !may_write)) return false;
    if (!is_new) superseded_.insert(visit->second.place);
    visit->second = {report_.checkpoints.size(), may_write};
    return true;
  }

  CheckpointReport treat(const Source& source, Checkpoint checkpoint, Settings settings, bool may_write,
                         Placement placement) {
    CheckpointReport resumed{{checkpoint.path(), checkpoint.folder->path}};
    if (may_write && !options().dry_run && !makes_copy() && checkpoint.folder->backups.has_unfinished_repair &&
        repairer_.resume(resumed))
      checkpoint = scan_checkpoint(source, checkpoint.folder->path, checkpoint.folder->lone_file);
    settings.base = bases_.base_of(checkpoint, place_->is_local() || !place_->uploaded.empty());
    std::optional<Draft> unrepaired;
    if (makes_copy() && may_write) unrepaired = Draft{checkpoint};

    const bool is_lone_pickle =
        !checkpoint.folder->lone_file.empty() && !checkpoint.sets.empty() && checkpoint.sets[0].is_pickle();
    const bool is_named = placement != Placement::nested && !options().recursive;
    const Request request = !is_named ? Request::none : repairs_ ? Request::repair : Request::check;
    auto [report, repaired] = examine(std::move(checkpoint), settings, options(), request, flag_tally_);
    report.changes = std::move(resumed.changes);
    report.failure = std::move(resumed.failure);
    report.remarks.insert(report.remarks.begin(), resumed.remarks.begin(), resumed.remarks.end());
    report.advice.needs_output = place_->is_local() && !makes_copy() && !report.findings.empty() &&
                                 (is_lone_pickle || needs_output(report.location.folder));
    if (unrepaired) {
      repairer_.add_to_copy(std::move(repaired ? *repaired : *unrepaired), settings, report,
                            report_.checkpoints.size());
    } else if (may_write && repaired && report.failure.empty()) {
      repairer_.repair_in_place(std::move(*repaired), settings, report);
    } else if (repairs_ && !may_write && repaired && (!options().recursive || placement == Placement::linked)) {
      report.remarks.emplace_back(
          placement == Placement::linked
              ? "This folder is a link, so it is repaired only when you name it, or with --output DIR."
              : "Nested checkpoints are repaired only with --recursive.");
    }
    const std::chrono::nanoseconds now = std::chrono::system_clock::now().time_since_epoch();
    if (!is_staged_ && !place_->address)
      note_recent_writes(source, report, RuntimeScope::current().now_ns.value_or(now.count()));
    return report;
  }

  Report report_;
  bool repairs_;
  bool is_staged_;
  Repairer repairer_;
  Bases& bases_;
  CacheBlobs blobs_;
  FlagTally flag_tally_;
  std::shared_ptr<TokenizerFiles> tokenizers_ = std::make_shared<TokenizerFiles>();
  const Place* place_ = nullptr;         // that is being visited
  std::map<std::string, Visit> visits_;  // by resolved path
  std::set<std::size_t> superseded_;
};

}  // namespace

Report run_over(const std::vector<Place>& places, RunKind kind, const Options& options, Bases& bases) {
  // A flag must be refused before the first of several checkpoints is changed.
  if (kind == RunKind::repair && !options.dry_run && has_flag_to_obey(options)) {
    Options dry = options;
    dry.dry_run = true;
    dry.deep = false;
    if (const std::string refusal = Run(kind, dry, bases).refusal_over(places); !refusal.empty()) fail("{}", refusal);
  }
  return Run(kind, options, bases).finish(places);
}

}  // namespace ckpt_doctor
