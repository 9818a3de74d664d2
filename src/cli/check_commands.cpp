#include <ostream>

#include "ckpt_doctor/ckpt_doctor.hpp"
#include "cli/commands.hpp"

namespace ckpt_doctor {
namespace {

Subject subject_of(const Invocation& invocation) {
  Subject subject{.staged = invocation.staged};
  if (!invocation.operands.empty()) subject.paths = invocation.operands;
  return subject;
}

Notation notation_of(const Invocation& invocation) {
  return invocation.format == "json" ? Notation::json : Notation::text;
}

}  // namespace

ExitStatus run_check(const Invocation& invocation, Environment& environment) {
  const Report report =
      (invocation.fix ? repair : check)(subject_of(invocation), invocation.options, environment.runtime);
  const bool has_colour = environment.is_output_terminal && environment.variable("NO_COLOR").empty() &&
                          environment.variable("TERM") != "dumb";
  if (invocation.format == "text") environment.out << text_report(report, has_colour);
  if (invocation.format == "json") environment.out << json_report(report);
  if (invocation.format == "sarif") environment.out << sarif_report(report);
  if (invocation.format == "github") environment.out << github_report(report);
  environment.out.flush();
  for (const std::string& failure : report.failures) complain(environment, failure);
  if (!report.failures.empty()) return could_not_work;
  return report.has_open(invocation.strict ? Severity::warning : Severity::error) ? error_remains : no_error_remains;
}

ExitStatus run_inspect(const Invocation& invocation, Environment& environment) {
  environment.out << inspect(subject_of(invocation), notation_of(invocation), environment.runtime);
  return no_error_remains;
}

ExitStatus run_diff(const Invocation& invocation, Environment& environment) {
  const Diff result = diff(subject_of(invocation), notation_of(invocation), environment.runtime);
  environment.out << result.description;
  return result.is_equal ? no_error_remains : error_remains;
}

}  // namespace ckpt_doctor
