#include "report/saves.hpp"

#include <map>
#include <set>

#include "base/path.hpp"
#include "engine/rule.hpp"
#include "rules/registry.hpp"

namespace ckpt_doctor {
namespace {

std::optional<std::string> below(const std::string& folder, const std::string& path) {
  if (folder != ".") return relative_path(folder, path);
  return path == "." ? std::optional<std::string>("") : stays_inside(path) ? std::optional(path) : std::nullopt;
}

// The numbered folder that is or holds the checkpoint, from the one that was named down. Empty if there is none.
std::string step_folder_of(const Location& location) {
  std::string step;
  std::string folder = location.folder;
  const auto depth = location.below_root.empty() ? 0 : std::ranges::count(location.below_root, '/') + 1;
  for (std::ptrdiff_t level = 0; level <= depth; ++level, folder = parent_of(folder)) {
    // A run may be named like a step, and Trainer's step may hold one of DeepSpeed's.
    if (step.empty() ? is_step_name(base_name(folder)) : matches_glob("checkpoint-#", base_name(folder))) step = folder;
  }
  return step;
}

}  // namespace

bool is_step_name(std::string_view name) {
  // Trainer writes a step under tmp- and then renames it.
  return !name.starts_with("tmp-") && std::ranges::any_of(std::array{"*checkpoint*#", "*step*#", "*epoch*#", "iter_#"},
                                                          [&](const char* glob) { return matches_glob(glob, name); });
}

Strings steps_among(const Strings& paths) {
  const auto is_digit = [](char letter) { return letter >= '0' && letter <= '9'; };
  std::map<std::string, Strings> by_letters;
  for (const std::string& path : paths) {
    std::string letters(base_name(path));
    std::erase_if(letters, is_digit);
    if (is_step_name(base_name(path))) by_letters[letters].push_back(path);
  }
  if (by_letters.empty()) return {};
  // A copy's name is the longer one.
  const auto weight = [](const auto& series) { return std::pair(series.second.size(), -std::ssize(series.first)); };
  Strings steps = std::move(std::ranges::max_element(by_letters, {}, weight)->second);
  std::sort(steps.begin(), steps.end(), natural_less);
  return steps;
}

bool has_unread_weights(const CheckpointReport& report) {
  const auto is_unread = [](const Unchecked& gap) {
    return gap.what == Aspect::values && gap.flag.empty() && !gap.is_of_components;
  };
  return !contains(report.coverage.checked, Aspect::files) && std::ranges::any_of(report.coverage.unchecked, is_unread);
}

bool is_about_values(const ReportedFinding& finding) { return rule_named(finding.rule).stage == Stage::values; }

bool is_usable(const Parts& parts) {
  const auto doubts_values = [](const ReportedFinding& finding) {
    return finding.severity != Severity::note && is_about_values(finding) && finding.resuming == Resuming::works;
  };
  return std::ranges::all_of(parts, [&](const CheckpointReport* part) {
    return part->verdict() < Verdict::needs_choice && std::ranges::none_of(part->findings, doubts_values);
  });
}

std::string lack_of(const Parts& parts) {
  const auto all_parts = [&](auto test) { return std::ranges::all_of(parts, test); };
  if (!is_usable(parts)) return "";
  if (all_parts([](const CheckpointReport* part) { return !part->has_known_weights && has_unread_weights(*part); }))
    return "its weights were not read";
  if (all_parts([](const CheckpointReport* part) { return part->size == 0; })) return "no weights";
  if (all_parts([](const CheckpointReport* part) { return base_name(part->location.folder) == "critic"; }))
    return "only the critic";
  return "";
}

const CheckpointReport& gravest_of(const Parts& parts) {
  const auto gravity = [](const CheckpointReport* part) {
    const Verdict verdict = part->own_verdict();
    return verdict == Verdict::repaired ? 1 : 2 * static_cast<int>(verdict);
  };
  return **std::ranges::max_element(parts, {}, gravity);
}

std::vector<Save> saves_in(const Report& report) {
  std::set<std::string> runs;
  for (const CheckpointReport& checkpoint : report.checkpoints) {
    if (const std::string step = step_folder_of(checkpoint.location); !step.empty()) runs.insert(parent_of(step));
  }
  std::vector<Save> saves;
  std::map<std::string, std::size_t> first_of_run;
  for (const CheckpointReport& checkpoint : report.checkpoints) {
    const Location& location = checkpoint.location;
    const std::string step = runs.contains(location.folder) ? "" : step_folder_of(location);
    const bool is_nested = !saves.empty() && !location.below_root.empty() && saves.back().path != saves.back().run &&
                           below(saves.back().path, location.folder);
    const bool is_component =
        !saves.empty() && parent_of(location.folder) == saves.back().path &&
        std::ranges::count(saves.back().parts[0]->components, base_name(location.folder), &Component::name) > 0;
    if (!(step.empty() ? is_nested || is_component : is_nested && saves.back().path == step)) {
      const std::string path = step.empty() || step == location.folder ? location.path : step;
      const std::string run = runs.contains(path) ? path : runs.contains(parent_of(path)) ? parent_of(path) : "";
      first_of_run.try_emplace(run.empty() ? path : run, saves.size());
      saves.push_back({path, run, !step.empty(), {}});
    }
    saves.back().parts.push_back(&checkpoint);
  }
  std::map<std::string, Strings> steps_by_run;
  for (const Save& save : saves) {
    if (save.is_step) steps_by_run[save.run].push_back(save.path);
  }
  std::set<std::string> ranked;
  for (const auto& [run, steps] : steps_by_run)
    std::ranges::move(steps_among(steps), std::inserter(ranked, ranked.end()));
  for (Save& save : saves) save.is_step = save.is_step && ranked.contains(save.path);
  std::ranges::stable_sort(saves, [&](const Save& left, const Save& right) {
    const auto rank = [&](const Save& save) {
      return std::pair(first_of_run.at(save.run.empty() ? save.path : save.run), !save.is_step);
    };
    return rank(left) != rank(right) ? rank(left) < rank(right) : left.is_step && natural_less(left.path, right.path);
  });
  return saves;
}

std::string common_folder(const std::vector<Save>& saves) {
  std::string folder = saves.at(0).path;
  for (const Save& save : saves) {
    for (; !below(folder, save.path); folder = parent_of(folder)) {
      if (parent_of(folder) == folder) return "";
    }
  }
  return folder.starts_with("hf:") && std::ranges::count(folder, '/') < 3 ? "" : folder;
}

std::string name_in(const std::string& folder, const std::string& path) {
  const std::string name = folder.empty() ? path : below(folder, path).value_or(path);
  return name.empty() ? "." : name;
}

}  // namespace ckpt_doctor
