#include "ckpt_doctor/cli/advice.hpp"

#include <unistd.h>

#include <chrono>

#include "ckpt_doctor/io/wording.hpp"
#include "ckpt_doctor/repair/session.hpp"
#include "ckpt_doctor/rules/registry.hpp"
#include "ckpt_doctor/scan/scan.hpp"

namespace ckpt_doctor {
namespace {

bool is_numbered_checkpoint(std::string_view name) {
  return matches_glob("*checkpoint*#", name) || matches_glob("*step*#", name) || matches_glob("*epoch*#", name);
}

bool is_usable(Verdict verdict) { return verdict != Verdict::damaged && verdict != Verdict::needs_choice; }

std::string newest_sound_child(const FileTree& tree, const std::string& parent, const Options& options,
                               std::span<const Outcome> outcomes) {
  Strings names;
  defect_while([&] { names = list_folder(parent); });
  for (auto name = names.rbegin(); name != names.rend(); ++name) {
    std::string path = path_below(parent, *name);
    if (!is_numbered_checkpoint(*name) || link_status_of(path).type != FileType::folder) continue;
    const auto known =
        std::find_if(outcomes.begin(), outcomes.end(), [&](const Outcome& outcome) { return outcome.path == path; });
    if (known != outcomes.end() && !is_usable(known->verdict)) continue;
    Checkpoint child = scan_checkpoint(tree, path);
    if (!child.expects_weights() || child.sets.empty()) continue;
    if (known != outcomes.end() || is_usable(diagnose(std::move(child), options, all_rules()).verdict)) return path;
  }
  return "";
}

}  // namespace

bool holds_kept_file(const Checkpoint& checkpoint, const Options& options) {
  return std::any_of(checkpoint.sets.begin(), checkpoint.sets.end(),
                     [&](const WeightSet& set) { return set.holds_file(options.keep); });
}

std::string file_overruling_keep(const Checkpoint& checkpoint, const Options& options) {
  for (const WeightSet& set : checkpoint.sets) {
    if (set.is_configured && !set.holds_file(options.keep)) return set.name();
  }
  return "";
}

bool needs_output(const Checkpoint& checkpoint) {
  const bool is_lone_pickle =
      !checkpoint.lone_file.empty() && !checkpoint.sets.empty() && checkpoint.sets[0].is_pickle();
  return is_lone_pickle || is_cache_snapshot(checkpoint.folder) || ::access(checkpoint.folder.c_str(), W_OK) != 0;
}

std::string fix_command(const Invocation& invocation, const Outcome& outcome) {
  return fmt::format("ckpt-doctor check {} --fix{}{}", shell_path(outcome.path), invocation.shaping_flags,
                     outcome.lacks_output ? " --output DIR" : "");
}

void note_recent_writes(Outcome& outcome, std::int64_t now_ns) {
  constexpr std::int64_t recent_ns = std::chrono::nanoseconds(std::chrono::minutes(5)).count();
  for (const Finding& finding : outcome.findings) {
    const auto is_its_rule = [&](const Rule& rule) { return rule.name == finding.rule && rule.shows_during_save; };
    if (finding.severity != Severity::error || is_fixed(finding) ||
        std::none_of(all_rules().begin(), all_rules().end(), is_its_rule))
      continue;
    // Another machine's clock may be ahead.
    const FileStatus status = status_of(join_path(outcome.folder, finding.file));
    if (status.error != 0 || status.modified_ns < now_ns - recent_ns || status.modified_ns > now_ns + recent_ns)
      continue;
    outcome.remarks.push_back(fmt::format(
        "{} was written in the last 5 minutes. A save or a copy may be in progress; check again when it has ended.",
        finding.file == "." ? outcome.path : finding.file));
    return;
  }
}

void locate_in_repository(Outcome& outcome, const std::string& root) {
  if (outcome.folder != root)
    outcome.place_below_root = outcome.folder.substr(root == "." ? 0 : with_slash(root).size());
  outcome.path_in_repository = outcome.place_below_root;
  if (outcome.removed.empty()) return;
  // The folder that was named may itself be a component, whose files belong below the pipeline's.
  const std::string own = is_one_of(base_name(root), {".", ".."}) ? resolved_path(root) : root;
  const std::string above = parent_of(own);
  if (!status_of(join_path(above, "model_index.json")).exists() &&
      !status_of(join_path(above, "modules.json")).exists())
    return;
  if (contains(scan_checkpoint(FileTree(), above).components, base_name(own)))
    outcome.path_in_repository = join_path(base_name(own), outcome.place_below_root);
}

void note_sound_siblings(const FileTree& tree, Options options, std::span<Outcome> outcomes) {
  options.keep.clear();
  std::map<std::string, std::string> by_parent;
  for (Outcome& outcome : outcomes) {
    if (outcome.verdict != Verdict::damaged) continue;
    const std::string parent =
        is_numbered_checkpoint(base_name(outcome.folder)) ? parent_of(outcome.folder) : outcome.folder;
    const auto [sibling, is_new] = by_parent.try_emplace(parent);
    if (is_new) sibling->second = newest_sound_child(tree, parent, options, outcomes);
    outcome.sound_sibling = sibling->second;
  }
}

}  // namespace ckpt_doctor
