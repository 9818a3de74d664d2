#include "cli/run.hpp"

#include <ostream>

#include "base/error.hpp"
#include "base/unicode.hpp"
#include "cli/commands.hpp"
#include "cli/help.hpp"

namespace ckpt_doctor {
namespace {

ExitStatus dispatch(const Invocation& invocation, Environment& environment) {
  if (invocation.wants_help || invocation.wants_version) {
    environment.out << (invocation.wants_help ? help_text(invocation.help_topic)
                                              : "ckpt-doctor " CKPT_DOCTOR_VERSION "\n");
    return no_error_remains;
  }
  const std::string jobs = environment.runtime.variable("CKPT_DOCTOR_JOBS");
  environment.runtime.jobs =
      invocation.jobs || jobs.empty() ? invocation.jobs.value_or(0) : parse_jobs("CKPT_DOCTOR_JOBS", jobs);
  environment.runtime.on_wait = [&](std::string_view why) { complain(environment, why); };
  return command_named(invocation.command)(invocation, environment);
}

}  // namespace

ExitStatus run(const Strings& arguments, Environment& environment) {
  try {
    const ExitStatus status = dispatch(parse_invocation(arguments), environment);
    if (!environment.out.flush()) fail("cannot write the report to standard output");
    return status;
  } catch (const std::bad_alloc&) {
    complain(environment, "out of memory");
  } catch (const std::runtime_error& error) {
    complain(environment, error.what());
  }
  return could_not_work;
}

TextStyle style_of(const Invocation& invocation, const Environment& environment) {
  const Verbosity verbosity = invocation.quiet     ? Verbosity::quiet
                              : invocation.verbose ? Verbosity::verbose
                                                   : Verbosity::normal;
  if (invocation.format != "text" || !environment.is_output_terminal) return {verbosity};
  const auto& variable = environment.runtime.variable;
  return {verbosity, variable("NO_COLOR").empty() && variable("TERM") != "dumb", environment.width};
}

void complain(Environment& environment, std::string_view message) {
  environment.err << "ckpt-doctor: " + printable(message) + "\n";
}

}  // namespace ckpt_doctor
