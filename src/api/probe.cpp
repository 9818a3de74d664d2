#include "api/probe.hpp"

#include <csignal>
#include <cstring>
#include <nlohmann/json.hpp>

#include "base/embedded.hpp"
#include "base/error.hpp"
#include "base/executor.hpp"
#include "base/interrupts.hpp"
#include "base/wording.hpp"
#include "formats/probe/probe_output.hpp"
#include "model/weight_file.hpp"
#include "source/local_disk.hpp"
#include "source/process.hpp"
#include "source/temporary_folder.hpp"

namespace ckpt_doctor {
namespace {

// Python imports sitecustomize.py from this path before the probe's first line runs. An empty or relative entry stands
// for the working directory. Folders below that one may hold the user's own packages.
std::string trusted_python_path(const Strings& untrusted) {
  const std::string given = RuntimeScope::current().variable("PYTHONPATH");
  Strings kept;
  for (const std::string_view entry : split(given, ':')) {
    if (!entry.starts_with('/')) continue;
    const std::string path = resolved_path(std::string(entry));
    const auto holds_it = [&](const std::string& folder) {
      return relative_path(resolved_path(folder), path).has_value();
    };
    if (path != resolved_path(".") && std::ranges::none_of(untrusted, holds_it)) kept.emplace_back(entry);
  }
  return join(kept, ":");
}

std::string last_line_of(const std::string& path) {
  std::string line;
  defect_while([&] {
    const FilePtr file = local_disk().open(path);
    const std::uint64_t size = std::min<std::uint64_t>(file->size(), 400);
    std::string end(size, '\0');
    file->read(file->size() - size, end);
    line = split(trim(end), '\n').back();
  });
  return line;
}

std::string why_it_stopped(const Ending& ending, const std::string& last_words) {
  if (ending.signal == SIGKILL || ending.status == 128 + SIGKILL)
    return "the run was killed, as happens when memory runs out";
  if (ending.signal != 0)
    return fmt::format("the run was ended by signal {}: {}", ending.signal, ::strsignal(ending.signal));
  return fmt::format("Python ended with status {} and no result{}{}", ending.status, last_words.empty() ? "" : ": ",
                     last_words);
}

// Ends the display of progress, however the probe ends.
struct ProgressEnd {
  const Runtime& runtime = RuntimeScope::current();
  ~ProgressEnd() {
    if (runtime.on_progress) runtime.on_progress("Running", 1, 1);
  }
};

}  // namespace

Trial run_probe(const std::string& python, const Json& request, const Strings& untrusted) {
  const DeferredInterrupts interrupts;  // so that the folder is removed
  TemporaryFolder scratch;
  for (const std::string_view path : embedded::probe_paths()) scratch.put(path, embedded::table(path));
  // For a script, Python puts its folder on the path in place of the working directory.
  Strings words{python, resolved_path(join_path(scratch.path(), "probe/start.py"))};
  if (!request.is_null()) words.push_back(resolved_path(scratch.put("request.json", request.dump())));

  const ProgressEnd progress;
  ProbeOutput output(progress.runtime.on_progress);
  const Supervision supervision{
      {{"PYTHONPATH", trusted_python_path(untrusted)}, {"PYTHONSAFEPATH", ""}, {"PYTHONINSPECT", ""}},
      join_path(scratch.path(), "errors.txt"),
      [&](std::string_view bytes) { output.add(bytes); }};
  try {
    const Ending ending = supervise_program(words, supervision);
    const std::optional<Trial>& result = output.result();
    if (!result || ending.status != 0 || ending.signal != 0)
      throw ProbeStopped(why_it_stopped(ending, last_line_of(supervision.errors)));
    return *result;
  } catch (const FormatError& error) {
    throw ProbeStopped(fmt::format("the probe's output {}", error.what()));
  }
}

void require_libraries(const std::string& python, const Strings& untrusted) {
  constexpr std::string_view other_python = "or name another Python with --python PROGRAM";
  Strings lacking;
  try {
    lacking = run_probe(python, Json(), untrusted).lacks;
  } catch (const Interrupted&) {
    throw;
  } catch (const Error& error) {
    fail("--run needs a Python with torch and transformers, and {} is none ({}); install one, {}", python, error.what(),
         other_python);
  }
  if (!lacking.empty())
    fail("--run needs {0}, which {1} does not have; run {2} -m pip install {3}, {4}", listing(lacking), python,
         shell_quote(python), join(transformed(lacking, shell_quote), " "), other_python);
}

}  // namespace ckpt_doctor
