#include "ckpt_doctor/report/rule_pages.hpp"

namespace ckpt_doctor {
namespace {

std::vector<const Rule*> by_name(const std::vector<Rule>& rules) {
  std::vector<const Rule*> sorted;
  sorted.reserve(rules.size());
  for (const Rule& rule : rules) sorted.push_back(&rule);
  std::sort(sorted.begin(), sorted.end(), [](const Rule* left, const Rule* right) { return left->name < right->name; });
  return sorted;
}

std::string wrapped(std::string_view text, std::string_view indent) {
  constexpr std::size_t width = 100;
  std::string lines(indent);
  std::size_t line_start = 0;
  for (const std::string_view word : split(text, ' ')) {
    const bool is_first = lines.size() == line_start + indent.size();
    if (!is_first && lines.size() - line_start + word.size() >= width) {
      line_start = lines.size() + 1;
      lines.append("\n").append(indent);
    } else if (!is_first) {
      lines += ' ';
    }
    lines += word;
  }
  return lines + "\n";
}

std::string shown_message(std::string_view message) {
  Strings parts;
  for (const std::string_view part : split(message, '*')) parts.emplace_back(trim(part));
  return join(parts, " ... ");
}

std::string as_roff(std::string_view text) {
  std::string roff = "\\&";
  bool is_code = false;
  for (const char letter : text) {
    if (letter == '`') {
      is_code = !is_code;
      roff += is_code ? "\\fB" : "\\fR";
    } else {
      roff += letter == '-' ? std::string("\\-") : std::string(1, letter);
    }
  }
  return roff + (is_code ? "\\fR\n" : "\n");
}

// Terminals and issue trackers break lines and indent them, so any run of white space counts as one space.
std::string on_one_line(std::string_view log) {
  std::string line;
  for (const char letter : lower_case(log)) {
    const bool is_blank = letter == ' ' || letter == '\n' || letter == '\r' || letter == '\t';
    if (!is_blank || !line.ends_with(' ')) line += is_blank ? ' ' : letter;
  }
  return line + " ";
}

// A gap spans only a short way, so that two unrelated lines of a long log do not make a match.
bool occurs_in(std::string_view message, std::string_view log) {
  constexpr std::size_t longest_gap = 300;
  const std::string lowered = lower_case(message);
  const auto parts = split(lowered, '*');
  for (std::size_t start = log.find(parts[0]); start != std::string_view::npos; start = log.find(parts[0], start + 1)) {
    std::size_t end = start + parts[0].size();
    const bool has_rest = std::all_of(parts.begin() + 1, parts.end(), [&](std::string_view part) {
      const std::size_t gap = log.substr(end, longest_gap + part.size()).find(part);
      end += gap + part.size();
      return gap != std::string_view::npos;
    });
    if (has_rest) return true;
  }
  return false;
}

}  // namespace

std::string rule_page(const Rule& rule) {
  std::string page = fmt::format("{}: {}\n\n{}\nCause, and how to avoid it\n{}", rule.name, rule.summary,
                                 wrapped(rule.explanation, "  "), wrapped(rule.cause, "  "));
  if (!rule.repair.empty()) page += "\nRepair\n" + wrapped(rule.repair, "  ");
  if (!rule.messages.empty()) page += "\nErrors that point here\n";
  for (const std::string_view message : rule.messages) page += "  " + shown_message(message) + "\n";
  return page;
}

std::string rule_list(const std::vector<Rule>& rules) {
  std::string list;
  for (const Rule* rule : by_name(rules)) list += fmt::format("{:<27}{}\n", rule->name, rule->summary);
  return list;
}

std::string rule_reference_as_markdown(const std::vector<Rule>& rules) {
  std::string page =
      "# Rules\n\n`./dev docs` generates this page from the rules. `ckpt-doctor explain RULE` prints any entry.\n\n| "
      "Rule | Finds | Has a fix |\n|---|---|---|\n";
  for (const Rule* rule : by_name(rules))
    page +=
        fmt::format("| [{0}](#{0}) | {1} | {2} |\n", rule->name, rule->summary, rule->repair.empty() ? "no" : "yes");
  for (const Rule* rule : by_name(rules)) {
    page +=
        fmt::format("\n## {}\n\n{} {}\n\n**Cause.** {}\n", rule->name, rule->summary, rule->explanation, rule->cause);
    if (!rule->repair.empty()) page += fmt::format("\n**Repair.** {}\n", rule->repair);
    if (rule->messages.empty()) continue;
    page += "\nErrors that point here:\n\n```text\n";
    for (const std::string_view message : rule->messages) page += shown_message(message) + "\n";
    page += "```\n";
  }
  return page;
}

std::string rule_reference_as_man(const std::vector<Rule>& rules) {
  std::string page =
      ".\\\" Generated from the rules by ./dev docs.\n.TH CKPT\\-DOCTOR\\-RULES 7 \"\" \"ckpt\\-doctor\"\n.SH NAME\n"
      "ckpt\\-doctor\\-rules \\- the faults that ckpt\\-doctor finds\n.SH RULES\n";
  for (const Rule* rule : by_name(rules)) {
    page += ".SS " + as_roff(rule->name) + as_roff(rule->summary) + as_roff(rule->explanation) + ".TP\n.B Cause\n" +
            as_roff(rule->cause);
    if (!rule->repair.empty()) page += ".TP\n.B Repair\n" + as_roff(rule->repair);
    if (!rule->messages.empty()) page += ".TP\n.B Errors\n";
    for (const std::string_view& message : rule->messages)
      page += (&message == rule->messages.data() ? "" : ".br\n") + as_roff(shown_message(message));
  }
  return page + ".SH SEE ALSO\n.BR ckpt\\-doctor (1)\n";
}

std::vector<const Rule*> rules_behind(std::string_view log, const std::vector<Rule>& rules) {
  const std::string line = on_one_line(log);
  std::vector<std::pair<std::size_t, const Rule*>> matches;
  for (const Rule& rule : rules) {
    std::size_t longest = rule.recognises != nullptr && rule.recognises(log) ? line.size() : 0;
    for (const std::string_view message : rule.messages) {
      if (occurs_in(message, line)) longest = std::max(longest, message.size());
    }
    if (longest > 0) matches.emplace_back(longest, &rule);
  }
  std::stable_sort(matches.begin(), matches.end(),
                   [](const auto& left, const auto& right) { return left.first > right.first; });
  std::vector<const Rule*> found;
  found.reserve(matches.size());
  for (const auto& [length, rule] : matches) found.push_back(rule);
  return found;
}

}  // namespace ckpt_doctor
