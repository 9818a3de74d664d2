#include "ckpt_doctor/explain.hpp"
#include "engine/rule.hpp"
#include "report/page.hpp"
#include "rules/registry.hpp"

namespace ckpt_doctor {
namespace {

std::vector<const Rule*> by_name() {
  std::vector<const Rule*> sorted = transformed(all_rules(), [](const Rule& rule) { return &rule; });
  std::ranges::sort(sorted, {}, &Rule::name);
  return sorted;
}

std::string shown_message(std::string_view message) {
  return join(transformed(split(message, '*'), [](std::string_view part) { return std::string(trim(part)); }), " ... ");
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

}  // namespace

std::string rule_page(const std::string& name, const TextStyle& style) {
  const Rule& rule = rule_named(name);
  Page page(
      {.has_colour = style.has_colour, .width = style.width == 0 ? 100 : std::min<std::size_t>(style.width, 100)});
  page.paragraph(0, {{name + ":", "1"}, {fmt::format(" {}", rule.summary)}});
  for (const auto& [title, text] :
       {std::pair("", rule.explanation), {"Cause, and how to avoid it", rule.cause}, {"Repair", rule.repair}}) {
    if (text.empty()) continue;
    page.end_block();
    if (*title != 0) page.paragraph(0, {{title, "1"}});
    page.line(std::string(text), 2);
  }
  page.end_block();
  if (!rule.messages.empty()) page.paragraph(0, {{"Errors that point here", "1"}});
  for (const std::string_view message : rule.messages) page.line(shown_message(message), 2);
  return std::move(page).text();
}

std::string rule_list() {
  std::string list;
  for (const Rule* rule : by_name()) list += fmt::format("{:<27}{}\n", rule->name, rule->summary);
  return list;
}

std::string rule_reference_as_markdown() {
  std::string page =
      "# Rules\n\n`./dev docs` generates this page from the rules. `ckpt-doctor explain RULE` prints any entry.\n\n| "
      "Rule | Finds | Has a fix |\n|---|---|---|\n";
  for (const Rule* rule : by_name())
    page +=
        fmt::format("| [{0}](#{0}) | {1} | {2} |\n", rule->name, rule->summary, rule->repair.empty() ? "no" : "yes");
  for (const Rule* rule : by_name()) {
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

std::string rule_reference_as_man() {
  std::string page =
      ".\\\" Generated from the rules by ./dev docs.\n.TH CKPT\\-DOCTOR\\-RULES 7 \"\" \"ckpt\\-doctor\"\n.SH NAME\n"
      "ckpt\\-doctor\\-rules \\- the faults that ckpt\\-doctor finds\n.SH RULES\n";
  for (const Rule* rule : by_name()) {
    page += ".SS " + as_roff(rule->name) + as_roff(rule->summary) + as_roff(rule->explanation) + ".TP\n.B Cause\n" +
            as_roff(rule->cause);
    if (!rule->repair.empty()) page += ".TP\n.B Repair\n" + as_roff(rule->repair);
    if (!rule->messages.empty()) page += ".TP\n.B Errors\n";
    for (const std::string_view& message : rule->messages)
      page += (&message == rule->messages.data() ? "" : ".br\n") + as_roff(shown_message(message));
  }
  return page + ".SH SEE ALSO\n.BR ckpt\\-doctor (1)\n";
}

}  // namespace ckpt_doctor
