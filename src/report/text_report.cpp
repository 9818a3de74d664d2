#include <array>
#include <set>

#include "ckpt_doctor/io/unicode.hpp"
#include "ckpt_doctor/io/wording.hpp"
#include "ckpt_doctor/model/names.hpp"
#include "ckpt_doctor/report/report.hpp"

namespace ckpt_doctor {
namespace {

class TextReport {
 public:
  explicit TextReport(bool has_colour) : has_colour_(has_colour) {}

  std::string render(const std::vector<Outcome>& outcomes) {
    for (const Outcome& outcome : outcomes) {
      const bool needs_heading = outcomes.size() > 1 && !outcome.findings.empty();
      if (needs_heading && !text_.empty() && !text_.ends_with("\n\n")) text_ += '\n';
      if (needs_heading) text_ += styled("1;4", outcome.path) + "\n";
      for (const Finding& finding : outcome.findings) add_finding(outcome, finding);
      for (const std::string& remark : outcome.remarks) line(remark);
      add_left_behind(outcome);
      add_changes(outcome);
      add_verdict(outcome);
      if (needs_heading && &outcome != &outcomes.back()) text_ += '\n';
    }
    if (outcomes.size() > 1) add_totals(outcomes);
    return std::move(text_);
  }

 private:
  [[nodiscard]] std::string styled(std::string_view code, std::string_view text) const {
    return has_colour_ ? fmt::format("\x1b[{}m{}\x1b[0m", code, printable(text)) : printable(text);
  }

  void line(std::string_view text) { text_ += printable(text) + "\n"; }
  void labelled(std::string_view label, std::string_view text) {
    text_ += "  " + styled("36", label) + " " + printable(text) + "\n";
  }

  // One fix may cure several findings, and is told once, unless it says more than before.
  bool is_news(const Outcome& outcome, const Fix& fix) {
    const std::string key = outcome.path + ": " + fix.summary;
    const auto next = told_fixes_.lower_bound(key);
    return (next == told_fixes_.end() || !next->starts_with(key)) && told_fixes_.insert(key).second;
  }

  void add_finding(const Outcome& outcome, const Finding& finding) {
    constexpr std::array colours{"1;34", "1;33", "1;31"};
    const std::string_view colour = is_fixed(finding) ? "1;32" : colours.at(static_cast<std::size_t>(finding.severity));
    text_ +=
        styled(colour, fmt::format("{}[{}]", is_fixed(finding) ? "fixed" : name_of(finding.severity), finding.rule));
    text_ += styled("1", ": " + finding.message) + "\n";
    for (const std::string& detail : is_fixed(finding) ? Strings() : finding.details) line("  " + detail);
    if (finding.fix && finding.severity != Severity::note && is_news(outcome, *finding.fix)) {
      labelled(finding.fix->is_safe() || is_fixed(finding) ? "fix:" : "unsafe fix:", finding.fix->summary);
      if (!finding.fix->is_safe()) labelled("assumes:", finding.fix->assumption());
    }
    if (!finding.help.empty()) labelled("help:", finding.help);
    if (!is_fixed(finding)) {
      for (const std::string& command : choice_commands(outcome, finding))
        labelled(command.starts_with("ckpt-doctor diff ") ? "compare:" : "choose:", command);
    }
    text_ += '\n';
  }

  void add_changes(const Outcome& outcome) {
    const std::string written = listing(folded_files(outcome.written), 6);
    const std::string removed = listing(folded_files(outcome.removed), 6);
    if (outcome.is_dry_run) {
      if (!written.empty()) line("Would write " + written + ".");
      if (!removed.empty()) line((outcome.writes_elsewhere ? "Would leave out " : "Would set aside ") + removed + ".");
      line(fmt::format("The repair needs {} of free space. Nothing was changed.", human_size(outcome.needed_space)));
      return;
    }
    if (!outcome.destination.empty()) {
      line(fmt::format("Wrote {} {}, and left the source as it was.", written.empty() ? "a copy to" : written + " into",
                       outcome.destination));
    } else if (!written.empty()) {
      line("Wrote " + written + ".");
    }
    if (!removed.empty() && outcome.destination.empty()) line("Set aside " + removed + ".");
    if (!outcome.originals.empty()) {
      line(fmt::format("The originals are in {}, which `git clean -X` would delete.", outcome.originals));
      line(fmt::format("  Restore them: ckpt-doctor undo {0}    Delete them: ckpt-doctor clean {0}",
                       shell_path(outcome.folder)));
    }
    const Strings uploads = upload_commands(outcome);
    if (!uploads.empty()) line("An upload does not delete files from the Hub. To remove those set aside:");
    for (const std::string& command : uploads) line("  " + command);
  }

  void add_left_behind(const Outcome& outcome) {
    Strings files;
    Strings names;
    for (const LeftBehind& left : outcome.left_behind) {
      files.push_back(left.file == "." ? "the rank files" : left.file);
      names.insert(names.end(), left.names.begin(), left.names.end());
    }
    if (names.empty()) return;
    const std::string what = names.size() <= 4
                                 ? listing(names)
                                 : fmt::format("{} ({} in all)", summarize_names(names), with_commas(names.size()));
    line(fmt::format("{} in {}: {}.", outcome.is_dry_run ? "Would leave behind" : "Left behind",
                     listing(folded_files(files)), what));
  }

  static std::string tally(const Outcome& outcome) {
    Strings parts;
    for (const Severity severity : {Severity::error, Severity::warning}) {
      const auto count = std::count_if(outcome.findings.begin(), outcome.findings.end(), [&](const Finding& finding) {
        return finding.severity == severity && !is_fixed(finding);
      });
      if (count > 0) parts.push_back(count_of(static_cast<std::uint64_t>(count), name_of(severity)));
    }
    return listing(parts);
  }

  static bool any_open(const Outcome& outcome, bool (*test)(const Finding&)) {
    return std::any_of(outcome.findings.begin(), outcome.findings.end(), [&](const Finding& finding) {
      return finding.severity != Severity::note && !is_fixed(finding) && test(finding);
    });
  }

  static std::string verdict_text(const Outcome& outcome) {
    if (!outcome.unsound_components.empty())
      return fmt::format("{}, because of {}.", name_of(outcome.verdict), listing(outcome.unsound_components));
    const std::string open = tally(outcome);
    const std::string rest = open.empty() ? "." : ", with " + open + ".";
    switch (outcome.verdict) {
      case Verdict::healthy:
        if (outcome.is_partial) return "no error found by the selected rules" + rest;
        return (any_unchecked(outcome) ? "no fault found in what could be checked" : "healthy") + rest;
      case Verdict::repaired:
        return (outcome.destination.empty() ? "repaired" : "repaired into " + outcome.destination) + rest;
      case Verdict::repairable:
        return open + (any_open(outcome, [](const Finding& finding) { return !finding.fix; }) ? ", partly repairable."
                                                                                              : ", repairable.");
      case Verdict::needs_choice:
        return open.empty() ? "the repair needs your choice." : open + ". The repair needs your choice.";
      case Verdict::damaged:
        break;
    }
    return "damaged" + rest +
           (outcome.is_blocked && any_open(outcome, [](const Finding& finding) { return finding.fix.has_value(); })
                ? " No fix is applied while weights are lost, unreadable or ambiguous."
                : "");
  }

  static bool any_unchecked(const Outcome& outcome) {
    return std::any_of(outcome.findings.begin(), outcome.findings.end(), [](const Finding& finding) {
      return is_one_of(finding.rule, {"unchecked-format", "lfs-pointer", "unknown-architecture"});
    });
  }

  void add_verdict(const Outcome& outcome) {
    const bool is_sound = outcome.verdict == Verdict::healthy || outcome.verdict == Verdict::repaired;
    text_ += styled("1", outcome.path + ":") + " " + styled(is_sound ? "32" : "33", verdict_text(outcome)) + "\n";
    if (!outcome.sound_sibling.empty()) line("The newest sound checkpoint is " + outcome.sound_sibling + ".");
    if (!outcome.failure.empty()) return;
    if (!outcome.unsound_components.empty() && outcome.verdict != Verdict::repairable) return;
    const bool has_planned =
        any_open(outcome, [](const Finding& finding) { return finding.fix && finding.fix->is_planned; });
    const bool is_safe_elsewhere =
        outcome.verdict != Verdict::damaged && outcome.lacks_output &&
        any_open(outcome, [](const Finding& finding) { return finding.fix && finding.fix->is_safe_elsewhere; });
    if (has_planned || is_safe_elsewhere || outcome.verdict == Verdict::repairable) {
      text_ += "Run: " + styled("1", outcome.fix_command) + "\n";
    } else if (outcome.verdict != Verdict::damaged &&
               any_open(outcome, [](const Finding& finding) { return finding.fix && !finding.fix->is_safe(); })) {
      text_ +=
          "If what the unsafe fix assumes is true, run: " + styled("1", outcome.fix_command + " --unsafe-fixes") + "\n";
    } else if (const Finding* cause = outcome.verdict == Verdict::damaged ? cause_of_damage(outcome) : nullptr) {
      line("More on the cause: ckpt-doctor explain " + cause->rule);
    }
  }

  // The first error that neither a fix nor a choice would cure.
  static const Finding* cause_of_damage(const Outcome& outcome) {
    for (const Finding& finding : outcome.findings) {
      if (finding.severity == Severity::error && !finding.fix && finding.choices.empty()) return &finding;
    }
    return nullptr;
  }

  void add_totals(const std::vector<Outcome>& outcomes) {
    std::map<Verdict, std::uint64_t> counts;
    for (const Outcome& outcome : outcomes) ++counts[outcome.verdict];
    Strings parts;
    for (const auto& [verdict, count] : counts) parts.push_back(fmt::format("{} {}", count, name_of(verdict)));
    text_ += '\n';
    line(fmt::format("{}: {}.", count_of(outcomes.size(), "checkpoint"), join(parts, ", ")));
  }

  bool has_colour_;
  std::string text_;
  std::set<std::string> told_fixes_;
};

}  // namespace

std::string text_report(const std::vector<Outcome>& outcomes, bool has_colour) {
  return TextReport(has_colour).render(outcomes);
}

}  // namespace ckpt_doctor
