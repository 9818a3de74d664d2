#include "report/run_table.hpp"

#include <fmt/format.h>

#include <array>
#include <map>
#include <span>

#include "base/path.hpp"
#include "base/wording.hpp"
#include "report/summary.hpp"

namespace ckpt_doctor {
namespace {

using SaveRange = std::span<const Save>;

// Each run, and each save that is in none.
std::vector<SaveRange> groups_in(const std::vector<Save>& saves) {
  std::vector<SaveRange> groups;
  for (auto start = saves.begin(), end = start; start != saves.end(); start = end) {
    end = std::find_if(start + 1, saves.end(),
                       [&](const Save& save) { return save.run.empty() || save.run != start->run; });
    groups.emplace_back(start, end);
  }
  return groups;
}

std::size_t count_runs(const std::vector<SaveRange>& groups) {
  return static_cast<std::size_t>(std::ranges::count_if(groups, [](SaveRange group) { return !group[0].run.empty(); }));
}

Page::Span verdict_cell(const Save& save) {
  const Verdict verdict = gravest_of(save.parts).own_verdict();
  if (verdict == Verdict::damaged) return {refusing_targets(save.parts).empty() ? "damaged" : "unsupported", "31"};
  if (verdict == Verdict::needs_choice) return {"needs a choice", "33"};
  if (verdict != Verdict::healthy) return {std::string(name_of(verdict)), verdict == Verdict::repaired ? "32" : "33"};
  const std::string warnings = tally_of(save.parts);
  return warnings.empty() ? Page::Span{"no fault found", "32"} : Page::Span{warnings, "33"};
}

Resuming resuming_of(const Save& save) {
  const Resuming resuming =
      std::ranges::max(transformed(save.parts, [](const CheckpointReport* part) { return part->resuming; }));
  const auto has_bad_values = [](const CheckpointReport* part) {
    return any_open(*part, [](const ReportedFinding& finding) {
      return finding.severity == Severity::error && is_about_values(finding);
    });
  };
  return resuming != Resuming::weights_only && std::ranges::any_of(save.parts, has_bad_values) ? Resuming::fails
                                                                                               : resuming;
}

std::string resuming_cell(const Save& save) {
  constexpr std::array words{"weights only", "not checked", "yes", "not exactly", "no"};
  return words.at(static_cast<std::size_t>(resuming_of(save)));
}

std::string size_cell(SaveRange saves) {
  std::uint64_t size = 0;
  for (const Save& save : saves) {
    for (const CheckpointReport* part : save.parts) size += part->size;
  }
  return size > 0 ? human_size(size) : "-";
}

bool is_good(const Save& save) { return is_usable(save.parts); }

template <typename Test>
const Save* newest_step(SaveRange run, Test test) {
  const auto found =
      std::find_if(run.rbegin(), run.rend(), [&](const Save& save) { return save.is_step && test(save); });
  return found == run.rend() ? nullptr : &*found;
}

bool is_uniform(SaveRange run) {
  return std::ranges::all_of(run, [&](const Save& save) {
    return verdict_cell(save).text == verdict_cell(run[0]).text && is_good(save) == is_good(run[0]) &&
           lack_of(save.parts) == lack_of(run[0].parts) && (!save.is_step || resuming_of(save) == resuming_of(run[0]));
  });
}

std::string sentence_on(SaveRange run) {
  const Save* good = newest_step(run, [](const Save& save) { return can_recommend(save.parts); });
  const auto bad = std::ranges::find_if_not(run, is_good);
  if (good == nullptr)
    return fmt::format("No checkpoint in {} is {}good{}.", run[0].run,
                       std::ranges::any_of(run, is_good) ? "known to be " : "", scope_clause(run[0].parts));
  const auto may_be_newer = [](const Save& save) {
    const std::string_view name = base_name(save.path);
    return !save.is_step && save.path != save.run && is_step_name(name.substr(0, name.find_last_of("0123456789") + 1));
  };
  std::string text =
      std::ranges::any_of(run, may_be_newer)
          ? fmt::format("Of the checkpoints that are named like it, the newest good one is {}.", good->path)
          : fmt::format("The newest good checkpoint is {}.", good->path);
  const Save* resumable =
      newest_step(run, [](const Save& save) { return is_good(save) && resuming_of(save) == Resuming::works; });
  if (resumable != nullptr && resumable != good)
    text += fmt::format(" The newest that resumes is {}.", base_name(resumable->path));
  if (resumable == nullptr && resuming_of(*good) == Resuming::fails)
    text += " None of the good ones resumes as it was.";
  if (bad != run.end())
    text += fmt::format(" The {} {}.", &*bad < good ? "first with trouble is" : "trouble begins at",
                        bad->path == bad->run ? "the final model" : base_name(bad->path));
  return text;
}

}  // namespace

void add_run_table(Page& page, const std::vector<Save>& saves) {
  const std::string folder = common_folder(saves);
  const auto groups = groups_in(saves);
  std::vector<std::vector<Page::Span>> rows{{{"Checkpoint", "4"}, {"Verdict", "4"}, {"Resumes", "4"}, {"Size", "4"}}};
  for (const SaveRange group : groups) {
    if (count_runs(groups) > 1 && group.size() > 1 && is_uniform(group) && !page.shows_all()) {
      const Save* newest = newest_step(group, [](const Save& /*save*/) { return true; });
      rows.push_back({{name_in(folder, group[0].run)},
                      verdict_cell(group[0]),
                      {resuming_cell(group[0])},
                      {size_cell(group)},
                      {fmt::format("{} saves, up to {}", group.size(),
                                   base_name((newest != nullptr ? *newest : group.back()).path))}});
      continue;
    }
    for (const Save& save : group) {
      rows.push_back({{save.path == folder ? "(the folder itself)" : name_in(folder, save.path)},
                      verdict_cell(save),
                      {resuming_cell(save)},
                      {size_cell({&save, 1})}});
      if (std::string lack = lack_of(save.parts); !lack.empty()) rows.back().push_back({std::move(lack), "33"});
    }
  }
  const bool are_models = std::ranges::all_of(
      saves, [](const Save& save) { return !save.is_step && resuming_of(save) == Resuming::weights_only; });
  for (auto& row : rows) row.erase(row.begin() + 2, row.begin() + (are_models ? 3 : 2));
  page.table(rows, are_models ? 2 : 3);
}

std::string totals_sentence(const std::vector<Save>& saves) {
  std::map<std::pair<Verdict, std::string>, std::size_t> counts;
  for (const Save& save : saves) {
    const Verdict verdict = gravest_of(save.parts).own_verdict();
    ++counts[{verdict, verdict == Verdict::needs_choice ? "in need of a choice"
                       : verdict != Verdict::healthy    ? verdict_cell(save).text
                       : tally_of(save.parts).empty()   ? "with no fault found"
                                                        : "with warnings"}];
  }
  const auto count_in_words = [](const auto& entry) { return fmt::format("{} {}", entry.second, entry.first.second); };
  return fmt::format(
      "{}, {}.", count_of(saves.size(), "checkpoint"),
      counts.size() == 1 ? "all " + counts.begin()->first.second : listing(transformed(counts, count_in_words), 8));
}

Strings run_sentences(const std::vector<Save>& saves) {
  const auto groups = groups_in(saves);
  Strings sentences;
  for (const SaveRange group : groups) {
    if (!group[0].run.empty() && (count_runs(groups) == 1 || !is_uniform(group)))
      sentences.push_back(sentence_on(group));
  }
  return sentences;
}

}  // namespace ckpt_doctor
