#include "base/unicode.hpp"
#include "ckpt_doctor/ckpt_doctor.hpp"
#include "ckpt_doctor/explain.hpp"
#include "engine/rule.hpp"
#include "report/commands.hpp"
#include "report/json_output.hpp"
#include "rules/registry.hpp"

namespace ckpt_doctor {
namespace {

JsonOutput text_or_null(const std::string& text) { return text.empty() ? JsonOutput() : JsonOutput(text); }

Strings choice_commands(const Commands& commands, const ReportedFinding& finding) {
  Strings lines = commands.compare(finding);
  for (std::string& command : commands.choose(finding)) lines.push_back(std::move(command));
  return lines;
}

std::string full_help(const Commands& commands, const ReportedFinding& finding) {
  Strings lines = choice_commands(commands, finding);
  if (!finding.help.empty()) lines.insert(lines.begin(), finding.help);
  return join(lines, "\n");
}

JsonOutput checkpoint_as_json(const CheckpointReport& checkpoint) {
  const Changes& changes = checkpoint.changes;
  JsonOutput plan;
  if (changes.needed_space)
    plan = {{"write", changes.written}, {"remove", changes.removed}, {"bytes", *changes.needed_space}};
  JsonOutput left_behind = JsonOutput::array();
  for (const auto& [file, names] : changes.left_behind) left_behind.push_back({{"file", file}, {"names", names}});
  JsonOutput unchecked = JsonOutput::array();
  for (const Unchecked& gap : checkpoint.coverage.unchecked)
    unchecked.push_back({{"what", name_of(gap.what)}, {"why", gap.why}});
  JsonOutput loaders = JsonOutput::object();
  for (const JudgedLoader& loader : checkpoint.coverage.loaders) loaders[loader.id] = loader.version;
  return {{"path", checkpoint.location.path},
          {"verdict", name_of(checkpoint.verdict())},
          {"checked", transformed(checkpoint.coverage.checked, [](Aspect aspect) { return name_of(aspect); })},
          {"unchecked", unchecked},
          {"targets", loaders},
          {"base", text_or_null(checkpoint.base)},
          {"written", changes.needed_space ? Strings() : changes.written},
          {"removed", changes.needed_space ? Strings() : changes.removed},
          {"left_behind", left_behind},
          {"not_copied", changes.not_copied},
          {"originals", text_or_null(changes.originals)},
          {"output", text_or_null(changes.destination)},
          {"plan", plan},
          {"failure", text_or_null(checkpoint.failure)},
          {"sound_sibling", text_or_null(checkpoint.advice.usable_sibling)},
          {"remarks", checkpoint.remarks},
          {"skipped", checkpoint.skipped}};
}

JsonOutput finding_as_json(const Commands& commands, const ReportedFinding& finding) {
  JsonOutput fix;
  if (finding.fix && finding.severity != Severity::note) {
    fix = {{"safety", finding.fix->is_safe() ? "safe" : "unsafe"},
           {"summary", finding.fix->summary},
           {"assumes", text_or_null(assumption_of(*finding.fix))},
           {"applied", finding.is_fixed()}};
  }
  return {{"rule", finding.rule},
          {"severity", name_of(finding.severity)},
          {"checkpoint", commands.checkpoint.location.path},
          {"file", finding.file},
          {"tensors", finding.tensors},
          {"message", finding.message},
          {"details", finding.details},
          {"help", full_help(commands, finding)},
          {"choices", finding.choices},
          {"fix", fix}};
}

// The finding in full, for formats that have one text for it.
std::string whole_message(const Commands& commands, const ReportedFinding& finding) {
  Strings lines{finding.message};
  lines.insert(lines.end(), finding.details.begin(), finding.details.end());
  if (finding.has_fix(ReportedFix::State::planned))
    lines.push_back(fmt::format("fix: {}; run {}", finding.fix->summary, commands.fix()));
  if (finding.fix && !finding.fix->is_safe())
    lines.push_back(fmt::format("unsafe fix: {}; assumes {}", finding.fix->summary, assumption_of(*finding.fix)));
  if (!finding.help.empty()) lines.push_back("help: " + finding.help);
  for (std::string& command : choice_commands(commands, finding)) lines.push_back(std::move(command));
  return join(transformed(lines, printable), "\n");
}

// Calls `annotate` with each finding that is not fixed, the path of its file, and its whole message.
void for_open_findings(const Report& report, const auto& annotate) {
  for (const CheckpointReport& checkpoint : report.checkpoints) {
    for (const ReportedFinding& finding : checkpoint.findings) {
      std::string path = join_path(checkpoint.location.folder, finding.file == "." ? "" : finding.file);
      while (path.starts_with("./")) path.erase(0, 2);
      if (!finding.is_fixed()) annotate(finding, path, whole_message({report.options, checkpoint}, finding));
    }
  }
}

std::string uri_of(const std::string& path) {
  const auto is_special = [](char letter) {
    return std::isalnum(static_cast<unsigned char>(letter)) == 0 && !has("/-._~", std::string_view(&letter, 1));
  };
  if (path.starts_with("hf://")) return "hf:" + percent_encoded(path.substr(3), is_special);
  return (path.starts_with('/') ? "file://" : "") + percent_encoded(path, is_special);
}

Strings skipped_in(const Report& report) {
  Strings sentences;
  for (const CheckpointReport& checkpoint : report.checkpoints) {
    for (const std::string& sentence : checkpoint.skipped) {
      if (!contains(sentences, printable(sentence))) sentences.push_back(printable(sentence));
    }
  }
  return sentences;
}

// Formats that hold only findings must not pass off a model that was not run as one that works.
Strings behaviour_in(const Report& report) {
  Strings sentences;
  if (!report.options.run) return sentences;
  for (const CheckpointReport& checkpoint : report.checkpoints) {
    const std::vector<Unchecked>& gaps = checkpoint.coverage.unchecked;
    const auto gap = std::ranges::find(gaps, Aspect::behaviour, &Unchecked::what);
    if (gap != gaps.end()) {
      sentences.push_back(fmt::format("{}: behaviour was not checked ({}).", checkpoint.location.path, gap->why));
    } else if (contains(checkpoint.coverage.checked, Aspect::behaviour)) {
      sentences.push_back(checkpoint.location.path + ": behaviour was checked.");
    }
  }
  return transformed(sentences, printable);
}

JsonOutput report_as_json(const Report& report, std::string_view text) {
  JsonOutput checkpoints = JsonOutput::array();
  JsonOutput findings = JsonOutput::array();
  for (const CheckpointReport& checkpoint : report.checkpoints) {
    const Commands commands{report.options, checkpoint};
    checkpoints.push_back(checkpoint_as_json(checkpoint));
    for (const ReportedFinding& finding : checkpoint.findings) findings.push_back(finding_as_json(commands, finding));
  }
  JsonOutput all{{"version", 1}, {"checkpoints", checkpoints}, {"findings", findings}};
  if (!text.empty()) all["text"] = text;
  if (const auto& upload = report.upload) {
    all["upload"] = {{"repository", upload->repository},
                     {"commit", text_or_null(upload->commit)},
                     {"leftovers", upload->leftovers},
                     {"commands", upload->commands}};
  }
  return all;
}

}  // namespace

std::string json_report(const Report& report, std::string_view text) { return dumped(report_as_json(report, text)); }

std::string json_report(const Merged& merged, std::string_view text) {
  JsonOutput all = report_as_json(merged.report, text);
  all["merge"] = {{"written", merged.is_written},
                  {"updated_tensors", merged.updated_tensors},
                  {"bytes", merged.size},
                  {"surviving_share", merged.surviving_share ? JsonOutput(*merged.surviving_share) : JsonOutput()}};
  return dumped(all);
}

std::string explanation_as_json(const Strings& rules, std::string_view text) {
  return dumped({{"version", 1}, {"rules", rules}, {"text", text}});
}

std::string sarif_report(const Report& report) {
  JsonOutput descriptors = JsonOutput::array();
  for (const Rule& rule : all_rules()) {
    descriptors.push_back({{"id", rule.name},
                           {"shortDescription", {{"text", rule.summary}}},
                           {"fullDescription", {{"text", rule.explanation}}},
                           {"help", {{"text", trim(fmt::format("{} {}", rule.cause, rule.repair))}}}});
  }
  JsonOutput results = JsonOutput::array();
  for_open_findings(report, [&](const Problem& finding, const std::string& path, const std::string& message) {
    // GitHub's code scanning wants a region, even for a binary file.
    const JsonOutput place{{"artifactLocation", {{"uri", uri_of(path)}}}, {"region", {{"startLine", 1}}}};
    results.push_back({{"ruleId", finding.rule},
                       {"level", name_of(finding.severity)},
                       {"message", {{"text", message}}},
                       {"locations", JsonOutput::array({{{"physicalLocation", place}}})}});
  });
  const JsonOutput driver{{"name", "ckpt-doctor"}, {"version", CKPT_DOCTOR_VERSION}, {"rules", descriptors}};
  JsonOutput notices = JsonOutput::array();
  for (const Strings& sentences : {skipped_in(report), behaviour_in(report)}) {
    for (const std::string& sentence : sentences)
      notices.push_back({{"level", "note"}, {"message", {{"text", sentence}}}});
  }
  const JsonOutput invocation{{"executionSuccessful", report.failures.empty()},
                              {"toolConfigurationNotifications", notices}};
  const JsonOutput run{
      {"tool", {{"driver", driver}}}, {"invocations", JsonOutput::array({invocation})}, {"results", results}};
  return dumped({{"$schema", "https://json.schemastore.org/sarif-2.1.0.json"},
                 {"version", "2.1.0"},
                 {"runs", JsonOutput::array({run})}});
}

std::string github_report(const Report& report) {
  const auto is_special_in_text = [](char letter) { return letter == '%' || letter == '\n' || letter == '\r'; };
  const auto is_special_in_property = [](char letter) { return letter == '%' || letter == ':' || letter == ','; };
  std::string text;
  for_open_findings(report, [&](const Problem& finding, const std::string& path, const std::string& message) {
    text += fmt::format("::{} file={},title={}::{}\n",
                        finding.severity == Severity::note ? "notice" : name_of(finding.severity),
                        percent_encoded(printable(path), is_special_in_property), finding.rule,
                        percent_encoded(message, is_special_in_text));
  });
  for (const std::string& sentence : skipped_in(report))
    text += fmt::format("::notice title=skipped::{}\n", percent_encoded(sentence, is_special_in_text));
  for (const std::string& sentence : behaviour_in(report))
    text += fmt::format("::notice title=behaviour::{}\n", percent_encoded(sentence, is_special_in_text));
  return text;
}

}  // namespace ckpt_doctor
