#pragma once

#include "ckpt_doctor/cli/invocation.hpp"
#include "ckpt_doctor/cli/run.hpp"

// Each command throws Error when it cannot do its job.
namespace ckpt_doctor {

ExitStatus run_check(const Invocation& invocation, Surroundings& surroundings);
ExitStatus run_undo(const Invocation& invocation, Surroundings& surroundings);
ExitStatus run_clean(const Invocation& invocation, Surroundings& surroundings);
ExitStatus run_explain(const Invocation& invocation, Surroundings& surroundings);
ExitStatus run_inspect(const Invocation& invocation, Surroundings& surroundings);
ExitStatus run_diff(const Invocation& invocation, Surroundings& surroundings);

// The command's paths without trailing slashes; "." when there is none.
Strings paths_of(const Invocation& invocation);

// The folder itself, or the one that holds the file.
std::string folder_of(const std::string& path);

void complain(Surroundings& surroundings, std::string_view message);

}  // namespace ckpt_doctor
