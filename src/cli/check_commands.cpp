#include <ostream>

#include "base/unicode.hpp"
#include "ckpt_doctor/ckpt_doctor.hpp"
#include "cli/commands.hpp"

namespace ckpt_doctor {
namespace {

Notation notation_of(const Invocation& invocation) {
  return invocation.format == "json" ? Notation::json : Notation::text;
}

}  // namespace

ExitStatus run_check(const Invocation& invocation, Environment& environment) {
  const Report report = (invocation.fix ? repair : check)(invocation.subject, invocation.options, environment.runtime);
  if (invocation.format == "text") environment.out << text_report(report, style_of(invocation, environment));
  if (invocation.format == "json")
    environment.out << json_report(report,
                                   invocation.with_text ? text_report(report, style_of(invocation, environment)) : "");
  if (invocation.format == "sarif") environment.out << sarif_report(report);
  if (invocation.format == "github") environment.out << github_report(report);
  environment.out.flush();
  for (const std::string& failure : report.failures) complain(environment, failure);
  if (!report.failures.empty()) return could_not_work;
  return report.has_open(invocation.strict ? Severity::warning : Severity::error) ? error_remains : no_error_remains;
}

ExitStatus run_merge(const Invocation& invocation, Environment& environment) {
  const Merged merged = merge(invocation.operands[0], invocation.options, environment.runtime);
  const bool is_json = invocation.format == "json";
  std::string text = text_report(merged.report, style_of(invocation, environment));
  if (!merged.is_written && !invocation.quiet)
    text += printable("Nothing was written to " + invocation.options.output + ".") + "\n";
  environment.out << (is_json ? json_report(merged, invocation.with_text ? text : "") : text);
  return !merged.is_written || merged.report.has_open(Severity::error) ? error_remains : no_error_remains;
}

ExitStatus run_inspect(const Invocation& invocation, Environment& environment) {
  environment.out << (invocation.chat ? inspect_chat : inspect)(invocation.subject, notation_of(invocation),
                                                                environment.runtime);
  return no_error_remains;
}

ExitStatus run_diff(const Invocation& invocation, Environment& environment) {
  const Diff result = diff(invocation.subject, notation_of(invocation), environment.runtime);
  environment.out << result.description;
  return result.is_equal ? no_error_remains : error_remains;
}

}  // namespace ckpt_doctor
