#include "api/advice.hpp"

#include <chrono>
#include <map>

#include "base/executor.hpp"
#include "report/saves.hpp"
#include "rules/registry.hpp"
#include "scan/scan.hpp"
#include "source/hub/cache.hpp"
#include "source/local_disk.hpp"

namespace ckpt_doctor {
namespace {

// `part` is the model's folder within each step, such as verl's actor, or "".
std::string newest_usable_child(const Source& source, const std::string& parent, const std::string& part,
                                const Settings& settings, std::span<const CheckpointReport> reports) {
  Strings names;
  defect_while([&] { names = steps_among(source.list(parent)); });
  for (auto name = names.rbegin(); name != names.rend(); ++name) {
    std::string path = path_below(parent, *name);
    if (!part.empty()) path = join_path(path, part);
    if (source.link_status(path).type != FileType::folder) continue;
    const auto known = std::ranges::find(reports, path, [](const CheckpointReport& one) { return one.location.path; });
    if (known != reports.end() && !can_recommend({&*known})) continue;
    Checkpoint child = scan_checkpoint(source, path);
    if (child.sets.empty() || !(child.expects_weights() || child.has_ranks())) continue;
    if (known != reports.end()) return path;
    const Diagnosis diagnosis = diagnose(std::move(child), settings, all_rules());
    if (can_recommend({&diagnosis.report})) return path;
  }
  return "";
}

void judge_pipeline(CheckpointReport& pipeline, std::span<const CheckpointReport> later) {
  std::map<Aspect, Strings> gaps;
  Strings unread;
  for (Component& component : pipeline.components) {
    const std::string path = path_below(pipeline.location.folder, component.name);
    const auto part =
        std::ranges::find_if(later, [&](const CheckpointReport& one) { return one.location.path == path; });
    if (part == later.end()) {
      if (!component.is_only_config) unread.push_back(component.name);
      continue;
    }
    component.verdict = part->verdict();
    for (const Unchecked& gap : part->coverage.unchecked) gaps[gap.what].push_back(component.name);
  }
  if (!unread.empty()) add_gap(pipeline.coverage, {Aspect::files, "those in " + listing(unread) + " were not read"});
  for (const auto& [aspect, names] : gaps) add_gap(pipeline.coverage, {aspect, "see " + listing(names), "", true});
}

}  // namespace

void add_gap(Coverage& coverage, Unchecked gap) {
  std::erase(coverage.checked, gap.what);
  const auto place =
      std::ranges::find_if(coverage.unchecked, [&](const Unchecked& one) { return one.what >= gap.what; });
  if (place == coverage.unchecked.end() || place->what != gap.what) coverage.unchecked.insert(place, std::move(gap));
}

bool needs_output(const std::string& folder) { return is_cache_snapshot(folder) || !is_writable(folder); }

std::string free_output_name(const Location& location) {
  const std::string own = resolved_path(location.folder);
  // The cache names a snapshot by its commit, and its repository two folders up.
  const std::string name(base_name(is_cache_snapshot(own) ? parent_of(parent_of(own)) : own));
  const bool is_here_free = !relative_path(own, resolved_path(".")) && !needs_output(".");
  const std::string stem =
      join_path(is_here_free                   ? ""
                : needs_output(parent_of(own)) ? RuntimeScope::current().variable("HOME")
                                               : parent_of(own),
                name.substr(name.rfind("--") == std::string::npos ? 0 : name.rfind("--") + 2) + "-fixed");
  std::string path = stem;
  for (int number = 2; local_disk().link_status(path).exists(); ++number) path = fmt::format("{}-{}", stem, number);
  return path;
}

void note_recent_writes(const Source& source, CheckpointReport& report) {
  const std::chrono::nanoseconds now = std::chrono::system_clock::now().time_since_epoch();
  const std::int64_t now_ns = RuntimeScope::current().now_ns.value_or(now.count());
  constexpr std::int64_t recent_ns = std::chrono::nanoseconds(std::chrono::minutes(5)).count();
  for (const ReportedFinding& finding : report.findings) {
    if (finding.severity != Severity::error || finding.is_fixed() || !rule_named(finding.rule).shows_during_save)
      continue;
    // Another machine's clock may be ahead.
    const FileStatus status = source.status(join_path(report.location.folder, finding.file));
    if (status.error != 0 || status.modified_ns < now_ns - recent_ns || status.modified_ns > now_ns + recent_ns)
      continue;
    report.remarks.push_back(fmt::format(
        "{} was written in the last 5 minutes. A save or a copy may be in progress; check again when it has ended.",
        finding.file == "." ? report.location.path : finding.file));
    return;
  }
}

void locate_in_repository(const Source& source, CheckpointReport& report, const std::string& root) {
  Location& location = report.location;
  if (location.folder != root) location.below_root = location.folder.substr(root == "." ? 0 : with_slash(root).size());
  location.in_repository = location.below_root;
  if (report.changes.removed.empty()) return;
  // The folder that was named may itself be a component, whose files belong below the pipeline's.
  const std::string own = is_one_of(base_name(root), {".", ".."}) ? source.resolved(root) : root;
  if (has_components(source, parent_of(own)) &&
      contains(scan_checkpoint(source, parent_of(own)).folder->components, base_name(own)))
    location.in_repository = join_path(base_name(own), location.below_root);
}

void note_usable_siblings(const Source& source, Settings settings, std::span<CheckpointReport> reports) {
  settings.keep.clear();
  std::map<std::pair<std::string, std::string>, std::string> by_parent;
  const auto newest_in = [&](const std::string& parent, const std::string& part) {
    const auto [sibling, is_new] = by_parent.try_emplace({parent, part});
    if (is_new) sibling->second = newest_usable_child(source, parent, part, settings, reports);
    return sibling->second;
  };
  for (CheckpointReport& report : reports) {
    // A sibling is not compared with the source or the base, nor run, so it may well have such a fault too.
    const auto needs_more = [](const ReportedFinding& finding) {
      const auto aspect = rule_named(finding.rule).aspect;
      return finding.severity == Severity::error &&
             (aspect == Aspect::source || aspect == Aspect::base || aspect == Aspect::behaviour);
    };
    if (report.own_verdict() != Verdict::damaged || std::ranges::any_of(report.findings, needs_more)) continue;
    const std::string& folder = report.location.folder;
    const std::string parent = is_step_name(base_name(folder)) ? parent_of(folder) : folder;
    report.advice.usable_sibling = newest_in(parent, "");
    if (report.advice.usable_sibling.empty() && is_step_name(base_name(parent_of(folder))))
      report.advice.usable_sibling = newest_in(parent_of(parent_of(folder)), std::string(base_name(folder)));
  }
}

void advise_on_hub(const Place& place, std::span<CheckpointReport> reports) {
  for (CheckpointReport& report : reports) {
    const std::string& folder = report.location.folder;
    const bool is_uploaded = !place.uploaded.empty() && status_of(place.before_upload(folder)).exists();
    report.advice.local_folder =
        is_uploaded ? place.before_upload(folder) : after_download(place.address.value(), folder);
    if (!is_uploaded) report.advice.download = place.address.value().download_command();
  }
}

void note_exclusions(const std::string& settings_file, Strings folders, CheckpointReport& report) {
  std::ranges::sort(folders);
  report.skipped.push_back(fmt::format("{} excludes {}.", settings_file, listing(folders, 40)));
  const std::string& own = report.location.folder;
  if (std::ranges::any_of(folders, [&](const std::string& one) { return own == "." || relative_path(own, one); }))
    add_gap(report.coverage, {Aspect::files, "the settings exclude some folders"});
}

void judge_pipelines(std::span<CheckpointReport> reports) {
  // From the end, so that a pipeline within a pipeline is judged first.
  for (std::size_t place = reports.size(); place-- > 0;) judge_pipeline(reports[place], reports.subspan(place + 1));
}

}  // namespace ckpt_doctor
