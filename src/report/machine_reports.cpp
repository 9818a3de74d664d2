#include "ckpt_doctor/io/unicode.hpp"
#include "ckpt_doctor/report/json_output.hpp"
#include "ckpt_doctor/report/report.hpp"

namespace ckpt_doctor {
namespace {

JsonOutput text_or_null(const std::string& text) { return text.empty() ? JsonOutput() : JsonOutput(text); }

std::string full_help(const Outcome& outcome, const Finding& finding) {
  Strings lines = is_fixed(finding) ? Strings() : choice_commands(outcome, finding);
  if (!finding.help.empty()) lines.insert(lines.begin(), finding.help);
  return join(lines, "\n");
}

JsonOutput finding_as_json(const Outcome& outcome, const Finding& finding) {
  JsonOutput fix;
  if (finding.fix && finding.severity != Severity::note) {
    fix = {{"safety", finding.fix->is_safe() ? "safe" : "unsafe"},
           {"summary", finding.fix->summary},
           {"assumes", text_or_null(finding.fix->assumption())},
           {"applied", finding.fix->is_applied}};
  }
  return {{"rule", finding.rule},       {"severity", name_of(finding.severity)},
          {"checkpoint", outcome.path}, {"file", finding.file},
          {"tensors", finding.tensors}, {"message", finding.message},
          {"details", finding.details}, {"help", full_help(outcome, finding)},
          {"choices", finding.choices}, {"fix", fix}};
}

// The finding in full, for formats that have one text for it.
std::string whole_message(const Outcome& outcome, const Finding& finding) {
  Strings lines{finding.message};
  lines.insert(lines.end(), finding.details.begin(), finding.details.end());
  if (finding.fix && finding.fix->is_planned)
    lines.push_back(fmt::format("fix: {}; run {}", finding.fix->summary, outcome.fix_command));
  if (finding.fix && !finding.fix->is_safe())
    lines.push_back(fmt::format("unsafe fix: {}; assumes {}", finding.fix->summary, finding.fix->assumption()));
  if (!finding.help.empty()) lines.push_back("help: " + finding.help);
  for (std::string& command : choice_commands(outcome, finding)) lines.push_back(std::move(command));
  for (std::string& line : lines) line = printable(line);
  return join(lines, "\n");
}

std::string location_of(const Outcome& outcome, const Finding& finding) {
  std::string path = join_path(outcome.folder, finding.file == "." ? "" : finding.file);
  while (path.starts_with("./")) path.erase(0, 2);
  return path;
}

std::string uri_of(const std::string& path) {
  const auto is_special = [](char letter) {
    return std::isalnum(static_cast<unsigned char>(letter)) == 0 && !has("/-._~", std::string_view(&letter, 1));
  };
  return (path.starts_with('/') ? "file://" : "") + percent_encoded(path, is_special);
}

}  // namespace

std::string json_report(const std::vector<Outcome>& outcomes) {
  JsonOutput checkpoints = JsonOutput::array();
  JsonOutput findings = JsonOutput::array();
  for (const Outcome& outcome : outcomes) {
    JsonOutput plan;
    if (outcome.is_dry_run)
      plan = {{"write", outcome.written}, {"remove", outcome.removed}, {"bytes", outcome.needed_space}};
    JsonOutput left_behind = JsonOutput::array();
    for (const auto& [file, names] : outcome.left_behind) left_behind.push_back({{"file", file}, {"names", names}});
    checkpoints.push_back({{"path", outcome.path},
                           {"verdict", name_of(outcome.verdict)},
                           {"written", outcome.is_dry_run ? Strings() : outcome.written},
                           {"removed", outcome.is_dry_run ? Strings() : outcome.removed},
                           {"left_behind", left_behind},
                           {"originals", text_or_null(outcome.originals)},
                           {"output", text_or_null(outcome.destination)},
                           {"plan", plan},
                           {"failure", text_or_null(outcome.failure)},
                           {"sound_sibling", text_or_null(outcome.sound_sibling)},
                           {"remarks", outcome.remarks}});
    for (const Finding& finding : outcome.findings) findings.push_back(finding_as_json(outcome, finding));
  }
  return dumped({{"version", 1}, {"checkpoints", checkpoints}, {"findings", findings}});
}

std::string sarif_report(const std::vector<Outcome>& outcomes, const std::vector<Rule>& rules) {
  JsonOutput descriptors = JsonOutput::array();
  for (const Rule& rule : rules) {
    descriptors.push_back({{"id", rule.name},
                           {"shortDescription", {{"text", rule.summary}}},
                           {"fullDescription", {{"text", rule.explanation}}},
                           {"help", {{"text", trim(fmt::format("{} {}", rule.cause, rule.repair))}}}});
  }
  JsonOutput results = JsonOutput::array();
  for (const Outcome& outcome : outcomes) {
    for (const Finding& finding : outcome.findings) {
      if (is_fixed(finding)) continue;
      // GitHub's code scanning wants a region, even for a binary file.
      const JsonOutput place{{"artifactLocation", {{"uri", uri_of(location_of(outcome, finding))}}},
                             {"region", {{"startLine", 1}}}};
      results.push_back({{"ruleId", finding.rule},
                         {"level", name_of(finding.severity)},
                         {"message", {{"text", whole_message(outcome, finding)}}},
                         {"locations", JsonOutput::array({{{"physicalLocation", place}}})}});
    }
  }
  const JsonOutput driver{{"name", "ckpt-doctor"}, {"version", CKPT_DOCTOR_VERSION}, {"rules", descriptors}};
  const JsonOutput run{{"tool", {{"driver", driver}}}, {"results", results}};
  return dumped({{"$schema", "https://json.schemastore.org/sarif-2.1.0.json"},
                 {"version", "2.1.0"},
                 {"runs", JsonOutput::array({run})}});
}

std::string github_report(const std::vector<Outcome>& outcomes) {
  const auto is_special_in_text = [](char letter) { return letter == '%' || letter == '\n' || letter == '\r'; };
  const auto is_special_in_property = [](char letter) { return letter == '%' || letter == ':' || letter == ','; };
  std::string text;
  for (const Outcome& outcome : outcomes) {
    for (const Finding& finding : outcome.findings) {
      if (is_fixed(finding)) continue;
      text += fmt::format("::{} file={},title={}::{}\n",
                          finding.severity == Severity::note ? "notice" : name_of(finding.severity),
                          percent_encoded(printable(location_of(outcome, finding)), is_special_in_property),
                          finding.rule, percent_encoded(whole_message(outcome, finding), is_special_in_text));
    }
  }
  return text;
}

}  // namespace ckpt_doctor
