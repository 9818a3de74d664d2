#include "report/summary.hpp"

#include <fmt/format.h>

#include <array>
#include <map>

#include "base/wording.hpp"
#include "report/commands.hpp"

namespace ckpt_doctor {
namespace {

std::string in_words(const std::vector<Aspect>& aspects) {
  constexpr std::array words{"files",
                             "layout",
                             "tensor shapes",
                             "quantization",
                             "values",
                             "tokenizer",
                             "chat template",
                             "generation settings",
                             "processor settings",
                             "base model",
                             "likeness to the source",
                             "training state",
                             "behaviour",
                             "fit for the targets"};
  Strings names;
  for (const Aspect aspect : aspects) names.emplace_back(words.at(static_cast<std::size_t>(aspect)));
  return listing(names, names.size());
}

std::vector<const ReportedFinding*> open_findings(const Parts& parts) {
  std::vector<const ReportedFinding*> open;
  for (const CheckpointReport* part : parts) {
    for (const ReportedFinding& finding : part->findings) {
      if (!finding.is_fixed()) open.push_back(&finding);
    }
  }
  return open;
}

std::string healthy_sentence(const Parts& parts, const std::string& warnings) {
  if (std::ranges::all_of(parts, [](const CheckpointReport* part) { return part->coverage.checked.empty(); }))
    return warnings.empty() ? "no fault found, but nothing was checked in full"
                            : warnings + ", and nothing was checked in full";
  const auto is_unread = [](const CheckpointReport* part) { return has_unread_weights(*part); };
  return (warnings.empty() ? "no fault found" : warnings + ", and no error found") +
         (std::ranges::any_of(parts, is_unread) ? " in the files that were read" : "");
}

// The checkpoints that have one gap.
struct SharedGap {
  const Unchecked* first = nullptr;
  std::vector<std::pair<const Save*, const CheckpointReport*>> places;

  // Empty if that is all of them, or if a flag closes it.
  [[nodiscard]] std::string scope(const std::vector<Save>& saves) const {
    const auto name_of_part = [&](const auto& place) { return name_in(saves[0].path, place.second->location.path); };
    if (!first->flag.empty() || places.size() >= (saves.size() == 1 ? saves[0].parts.size() : saves.size())) return "";
    if (saves.size() == 1)
      return name_of_part(places[0]) == "." ? "" : " of " + listing(transformed(places, name_of_part), 3);
    return " of " + (places.size() == 1 ? places[0].first->path : count_of(places.size(), "checkpoint"));
  }
};

}  // namespace

bool any_open(const CheckpointReport& checkpoint, bool (*test)(const ReportedFinding&)) {
  return std::ranges::any_of(open_findings({&checkpoint}), [&](const ReportedFinding* finding) {
    return finding->severity != Severity::note && test(*finding);
  });
}

std::string tally_of(const Parts& parts) {
  Strings counts;
  for (const Severity severity : {Severity::error, Severity::warning}) {
    const auto count = std::ranges::count(open_findings(parts), severity, &Problem::severity);
    if (count > 0) counts.push_back(count_of(static_cast<std::uint64_t>(count), name_of(severity)));
  }
  return listing(counts);
}

Strings refusing_targets(const Parts& parts) {
  Strings targets;
  for (const ReportedFinding* finding : open_findings(parts)) {
    if (finding->severity != Severity::error || finding->is_curable) continue;
    if (finding->unsupported_by.empty()) return {};
    if (!contains(targets, finding->unsupported_by)) targets.push_back(finding->unsupported_by);
  }
  return targets;
}

std::string scope_clause(const Parts& parts) {
  Strings named;
  for (const JudgedLoader& loader : parts.at(0)->coverage.loaders) {
    if (loader.is_named) named.push_back(fmt::format("{} ({})", loader.name, loader.version));
  }
  const std::string& base = parts[0]->base;
  const bool has_base =
      !base.empty() && std::ranges::all_of(parts, [&](const CheckpointReport* part) { return part->base == base; });
  return (named.empty() ? "" : " for " + listing(named, named.size())) + (has_base ? " against the base " + base : "");
}

std::string verdict_sentence(const Parts& parts) {
  const CheckpointReport& gravest = gravest_of(parts);
  const std::string open = tally_of(parts);
  const std::string scope = scope_clause(parts);
  const std::string rest = (open.empty() ? "" : ", with " + open) + scope + ".";
  const auto any_part = [&](bool (*test)(const ReportedFinding&)) {
    return std::ranges::any_of(parts, [&](const CheckpointReport* part) { return any_open(*part, test); });
  };
  switch (gravest.own_verdict()) {
    case Verdict::healthy:
      return healthy_sentence(parts, open) + scope + ".";
    case Verdict::repaired:
      return (gravest.changes.destination.empty() ? "repaired" : "repaired into " + parts[0]->changes.destination) +
             rest;
    case Verdict::repairable:
      return open + scope +
             (any_part([](const ReportedFinding& finding) { return !finding.fix; }) ? ", partly repairable."
                                                                                    : ", repairable.");
    case Verdict::needs_choice:
      return open.empty() ? "the repair needs your choice." : open + scope + ". The repair needs your choice.";
    case Verdict::damaged:
      break;
  }
  if (const Strings targets = refusing_targets(parts); !targets.empty())
    return fmt::format("{}{}. {} cannot take it as it is.", open, scope, listing(targets));
  const bool withholds_fix =
      gravest.is_blocked && any_open(gravest, [](const ReportedFinding& finding) { return finding.fix.has_value(); });
  return "damaged" + rest +
         (withholds_fix ? " No fix is applied while weights are lost, unreadable or in conflict." : "");
}

std::string version_sentence(const Parts& parts, bool are_many) {
  std::map<int, std::vector<const ReportedFinding*>> by_version;
  for (const ReportedFinding* finding : open_findings(parts)) {
    if (finding->fails_in != 0 && finding->severity == Severity::note) by_version[finding->fails_in].push_back(finding);
  }
  Strings sentences;
  for (const auto& [version, findings] : by_version) {
    const bool has_cure =
        std::ranges::all_of(findings, [](const auto* one) { return one->fix && one->fix->is_safe(); });

    // The command that checked a repository takes no --fix.
    const std::string fix = parts[0]->advice.local_folder.empty() ? (are_many ? "--fix --recursive" : "--fix")
                                                                  : plain_fix_command(*parts[0]);
    sentences.push_back(has_cure ? fmt::format("For transformers {0}, run {1} --target transformers{0}.", version, fix)
                                 : fmt::format("It fails or behaves differently in transformers {}.", version));
  }
  return join(sentences, " ");
}

std::string checked_sentence(const Coverage& coverage) {
  return coverage.checked.empty() ? "" : "Checked: " + in_words(coverage.checked) + ".";
}

std::string unchecked_sentence(const std::vector<Save>& saves, Reasons reasons) {
  std::map<std::pair<Aspect, std::string>, SharedGap> gaps;
  for (const Save& save : saves) {
    for (const CheckpointReport* part : save.parts) {
      for (const Unchecked& gap : part->coverage.unchecked) {
        if (gap.is_of_components && reasons != Reasons::all) continue;
        SharedGap& shared = gaps[{gap.what, gap.flag}];
        if (shared.first == nullptr) shared.first = &gap;
        if (saves.size() == 1 || shared.places.empty() || shared.places.back().first != &save)
          shared.places.emplace_back(&save, part);
      }
    }
  }
  Strings endings;
  std::map<std::string, std::vector<Aspect>> by_ending;
  for (const auto& [key, shared] : gaps) {
    const Unchecked& gap = *shared.first;
    const std::string& why =
        reasons == Reasons::all || (gap.flag.empty() && reasons != Reasons::none) ? gap.why : gap.flag;
    const std::string ending = fmt::format("{} ({})", shared.scope(saves), why.empty() ? "see -v" : why);
    if (!by_ending.contains(ending)) endings.push_back(ending);
    by_ending[ending].push_back(gap.what);
  }
  const auto clause = [&](const std::string& ending) {
    // Any checkpoint has files that were checked, so "files" alone would say too much.
    return (by_ending[ending][0] == Aspect::files ? "some " : "") + in_words(by_ending[ending]) + ending;
  };
  return endings.empty() ? "" : "Not checked: " + join(transformed(endings, clause), ", ") + ".";
}

}  // namespace ckpt_doctor
