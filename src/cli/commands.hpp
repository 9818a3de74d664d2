#pragma once

#include "ckpt_doctor/report.hpp"
#include "cli/invocation.hpp"
#include "cli/run.hpp"

namespace ckpt_doctor {

// Each calls the library and prints the result. They throw Error when they cannot do their job.
ExitStatus run_check(const Invocation& invocation, Environment& environment);
ExitStatus run_merge(const Invocation& invocation, Environment& environment);
ExitStatus run_undo(const Invocation& invocation, Environment& environment);
ExitStatus run_clean(const Invocation& invocation, Environment& environment);
ExitStatus run_explain(const Invocation& invocation, Environment& environment);
ExitStatus run_inspect(const Invocation& invocation, Environment& environment);
ExitStatus run_diff(const Invocation& invocation, Environment& environment);

using Command = ExitStatus (*)(const Invocation&, Environment&);
Command command_named(const std::string& name);

TextStyle style_of(const Invocation& invocation, const Environment& environment);
void complain(Environment& environment, std::string_view message);

}  // namespace ckpt_doctor
