#include "ckpt_doctor/cli/run.hpp"

#include <map>
#include <ostream>

#include "ckpt_doctor/cli/commands.hpp"
#include "ckpt_doctor/io/parallel.hpp"
#include "ckpt_doctor/io/unicode.hpp"

namespace ckpt_doctor {
namespace {

ExitStatus dispatch(const Invocation& invocation, Surroundings& surroundings) {
  if (invocation.wants_help || invocation.wants_version) {
    surroundings.out << (invocation.wants_help ? help_text() : "ckpt-doctor " CKPT_DOCTOR_VERSION "\n");
    return no_error_remains;
  }
  const std::string jobs = surroundings.variable("CKPT_DOCTOR_JOBS");
  set_jobs(invocation.jobs || jobs.empty() ? invocation.jobs.value_or(0) : parse_jobs("CKPT_DOCTOR_JOBS", jobs));
  const std::map<std::string, ExitStatus (*)(const Invocation&, Surroundings&)> commands{
      {"check", run_check},     {"undo", run_undo},       {"clean", run_clean},
      {"explain", run_explain}, {"inspect", run_inspect}, {"diff", run_diff}};
  return commands.at(invocation.command)(invocation, surroundings);
}

}  // namespace

ExitStatus run(const Strings& arguments, Surroundings& surroundings) {
  try {
    const ExitStatus status = dispatch(parse_invocation(arguments), surroundings);
    if (!surroundings.out.flush()) fail("cannot write the report to standard output");
    return status;
  } catch (const DataFault& fault) {
    complain(surroundings, fault.path() + " " + fault.what());
  } catch (const std::bad_alloc&) {
    complain(surroundings, "out of memory");
  } catch (const std::runtime_error& error) {
    complain(surroundings, error.what());
  }
  return could_not_work;
}

Strings paths_of(const Invocation& invocation) {
  Strings paths = invocation.operands.empty() ? Strings{"."} : invocation.operands;
  for (std::string& path : paths) {
    if (path.empty()) fail("an empty PATH was given; is a variable unset?");
    while (path.size() > 1 && path.ends_with('/')) path.pop_back();
  }
  return paths;
}

std::string folder_of(const std::string& path) {
  return status_of(path).type == FileType::folder ? path : parent_of(path);
}

void complain(Surroundings& surroundings, std::string_view message) {
  surroundings.err << "ckpt-doctor: " + printable(message) + "\n";
}

}  // namespace ckpt_doctor
