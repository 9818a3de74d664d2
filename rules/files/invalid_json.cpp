#include <nlohmann/json.hpp>

#include "engine/rule.hpp"
#include "rules/files/defects.hpp"

namespace ckpt_doctor::rules::invalid_json {
namespace {

void check(const Context& context, Findings& findings) {
  for_each_json_file(
      context, findings.are_reported(), [&](const JsonFile& file, Severity severity, bool decides_model) {
        const bool is_no_object = file.value && !file.value->is_object() && file.name != module_list_name;
        if (file.defect || (file.parses() && !is_no_object && file.wrong_encoding.empty())) return;
        Finding& finding = findings.add(severity, file.name, "{} is not a JSON object", file.name);
        finding.blocks_repair = finding.blocks_repair && decides_model;
        if (!file.parses()) {
          finding.message = fmt::format("{} is not valid JSON: {}", file.name, file.syntax_error);
        } else if (!is_no_object) {
          finding.message = fmt::format("{} is {}, which loaders cannot decode", file.name, file.wrong_encoding);
          finding.fix = Fix{fmt::format("write {} as plain UTF-8", file.name), {edit::Rewrite{file.name}}};
        }
      });
}

}  // namespace

Rule rule() {
  return {
      .name = "invalid-json",
      .stage = Stage::files,
      .summary = "A config, index or tokenizer file is not JSON that Python can read.",
      .explanation =
          "Loaders fail on it, except that transformers silently discards an unreadable generation_config.json. "
          "Bare NaN and Infinity are fine.",
      .cause =
          "An edit by hand left a trailing comma, or a Windows editor or PowerShell's `>` added a byte order mark "
          "or wrote UTF-16.",
      .advice = "mend the file, or copy it again",
      .repair =
          "A byte order mark or UTF-16 is rewritten as plain UTF-8. A syntax error gets its line and column, and "
          "is yours to correct.",
      .messages = {"is not a valid JSON file", "JSONDecodeError", "Unexpected UTF-8 BOM",
                   "can't decode byte 0xff in position 0"},
      .check = check,
      .shows_during_save = true,
  };
}

}  // namespace ckpt_doctor::rules::invalid_json
