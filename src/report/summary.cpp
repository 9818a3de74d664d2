#include "report/summary.hpp"

#include <fmt/format.h>

#include <array>
#include <map>

#include "base/unicode.hpp"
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

std::string tally(const CheckpointReport& checkpoint) {
  Strings parts;
  for (const Severity severity : {Severity::error, Severity::warning}) {
    const auto count = std::count_if(
        checkpoint.findings.begin(), checkpoint.findings.end(),
        [&](const ReportedFinding& finding) { return finding.severity == severity && !finding.is_fixed(); });
    if (count > 0) parts.push_back(count_of(static_cast<std::uint64_t>(count), name_of(severity)));
  }
  return listing(parts);
}

std::string healthy_sentence(const Coverage& coverage, const std::string& warnings) {
  if (coverage.checked.empty())
    return warnings.empty() ? "no fault found, but nothing was checked in full."
                            : warnings + ", and nothing was checked in full.";
  if (warnings.empty()) return fmt::format("no fault found in its {}.", in_words(coverage.checked));
  return fmt::format("{}, and no error found in its {}.", warnings, in_words(coverage.checked));
}

}  // namespace

bool any_open(const CheckpointReport& checkpoint, bool (*test)(const ReportedFinding&)) {
  return std::any_of(checkpoint.findings.begin(), checkpoint.findings.end(), [&](const ReportedFinding& finding) {
    return finding.severity != Severity::note && !finding.is_fixed() && test(finding);
  });
}

Strings faulty_components(const CheckpointReport& checkpoint) {
  const Verdict own = checkpoint.own_verdict() == Verdict::repaired ? Verdict::healthy : checkpoint.own_verdict();
  Strings names;
  for (const Component& component : checkpoint.components) {
    if (component.verdict > own && component.verdict != Verdict::repaired) names.push_back(component.name);
  }
  return names;
}

std::string verdict_sentence(const CheckpointReport& checkpoint) {
  if (const Strings faulty = faulty_components(checkpoint); !faulty.empty())
    return fmt::format("{}, because of {}.", name_of(checkpoint.verdict()), listing(faulty));
  const std::string open = tally(checkpoint);
  const std::string rest = open.empty() ? "." : ", with " + open + ".";
  switch (checkpoint.verdict()) {
    case Verdict::healthy:
      return healthy_sentence(checkpoint.coverage, open);
    case Verdict::repaired:
      return (checkpoint.changes.destination.empty() ? "repaired" : "repaired into " + checkpoint.changes.destination) +
             rest;
    case Verdict::repairable:
      return open + (any_open(checkpoint, [](const ReportedFinding& finding) { return !finding.fix; })
                         ? ", partly repairable."
                         : ", repairable.");
    case Verdict::needs_choice:
      return open.empty() ? "the repair needs your choice." : open + ". The repair needs your choice.";
    case Verdict::damaged:
      break;
  }
  const bool withholds_fix = checkpoint.is_blocked && any_open(checkpoint, [](const ReportedFinding& finding) {
                               return finding.fix.has_value();
                             });
  return "damaged" + rest +
         (withholds_fix ? " No fix is applied while weights are lost, unreadable or ambiguous." : "");
}

std::string version_sentence(const CheckpointReport& checkpoint) {
  std::map<int, std::vector<const ReportedFinding*>> by_version;
  for (const ReportedFinding& finding : checkpoint.findings) {
    if (finding.fails_in != 0 && !finding.is_fixed()) by_version[finding.fails_in].push_back(&finding);
  }
  std::string sentence;
  for (const auto& [version, findings] : by_version) {
    const bool has_cure =
        std::ranges::all_of(findings, [](const auto* one) { return one->fix && one->fix->is_safe(); });
    sentence += fmt::format(" It fails or behaves differently in transformers {}", version);
    // The fix of a note is applied only once its version is a target.
    const bool has_note =
        std::ranges::any_of(findings, [](const auto* one) { return one->severity == Severity::note; });
    const std::string target = has_note ? fmt::format(" --target transformers{}", version) : "";
    // The command that checked a repository takes no --fix.
    const std::string fix = checkpoint.advice.local_folder.empty() ? "--fix" : plain_fix_command(checkpoint);
    sentence += has_cure ? fmt::format("; {}{} repairs that.", printable(fix), target) : ".";
  }
  return sentence;
}

Strings coverage_sentences(const CheckpointReport& checkpoint) {
  const Coverage& coverage = checkpoint.coverage;
  Strings sentences;
  if (checkpoint.verdict() != Verdict::healthy && !coverage.checked.empty())
    sentences.push_back("Checked: " + in_words(coverage.checked) + ".");
  Strings named;
  for (const JudgedLoader& loader : coverage.loaders) {
    if (loader.is_named) named.push_back(fmt::format("{} ({})", loader.name, loader.version));
  }
  if (!named.empty()) sentences.push_back("Targets: " + listing(named, named.size()) + ".");
  if (!checkpoint.base.empty()) sentences.push_back("Base: " + checkpoint.base);
  Strings reasons;
  std::map<std::string, std::vector<Aspect>> by_reason;
  for (const Unchecked& gap : coverage.unchecked) {
    if (!by_reason.contains(gap.why)) reasons.push_back(gap.why);
    by_reason[gap.why].push_back(gap.what);
  }
  for (std::string& reason : reasons) {
    const std::vector<Aspect>& aspects = by_reason.at(reason);
    // Any checkpoint has files that were checked, so "files" alone would say too much.
    reason = fmt::format("{}{} ({})", aspects[0] == Aspect::files ? "some " : "", in_words(aspects), reason);
  }
  if (!reasons.empty()) sentences.push_back("Not checked: " + join(reasons, "; ") + ".");
  return sentences;
}

std::string totals_sentence(const Report& report) {
  std::map<Verdict, std::uint64_t> counts;
  std::uint64_t partly = 0;
  // Every checkpoint lacks these without their flags, which would make the count say nothing.
  std::vector<Aspect> unasked;
  if (!report.options.deep) unasked.push_back(Aspect::values);
  if (!report.options.run) unasked.push_back(Aspect::behaviour);
  const auto counts_as_gap = [&](const Unchecked& gap) { return !contains(unasked, gap.what); };
  for (const CheckpointReport& checkpoint : report.checkpoints) {
    ++counts[checkpoint.verdict()];
    if (std::ranges::any_of(checkpoint.coverage.unchecked, counts_as_gap)) ++partly;
  }
  Strings parts;
  for (const auto& [verdict, count] : counts)
    parts.push_back(
        fmt::format("{} {}", count, verdict == Verdict::healthy ? "with no error found" : name_of(verdict)));
  return fmt::format("{}: {}. {} fully checked{}, {} partly checked.",
                     count_of(report.checkpoints.size(), "checkpoint"), join(parts, ", "),
                     report.checkpoints.size() - partly, unasked.empty() ? "" : " apart from " + in_words(unasked),
                     partly);
}

}  // namespace ckpt_doctor
