#include "api/run.hpp"
#include "api/upload.hpp"
#include "base/error.hpp"
#include "base/executor.hpp"
#include "base/wording.hpp"
#include "ckpt_doctor/ckpt_doctor.hpp"

namespace ckpt_doctor {
namespace {

void refuse_unfit_run(const Subject& subject, const Options& options) {
  if (!options.run) {
    if (!options.pythons.empty()) fail("--python goes with --run");
    if (!options.run_text.empty()) fail("--run-text goes with --run");
    return;
  }
  if (subject.source != &local_disk()) fail("only a model on the local disk can be run");
  if (subject.staged) fail("--run does not go with --staged, since it loads the files of the work tree");
  if (options.dry_run) fail("--run does not go with --dry-run, which leaves no result to run");
  if (!options.upload_to.empty()) fail("--upload-to does not go with --run; run that on its own");
  for (const std::string& path : subject.paths) refuse_address(path, "--run", "check", " --run");
}

Report run_on(const Subject& subject, RunKind kind, const Options& options, const Runtime& runtime) {
  refuse_unfit_run(subject, options);
  if (options.deep)
    refuse_address(options.source, "--deep", "check " + shell_path(subject.paths.at(0)) + " --deep --source");
  const RuntimeScope scope(runtime);
  Bases bases(options.base, !options.output.empty());
  if (!options.upload_to.empty()) return check_upload(subject.paths.at(0), options, bases);
  return run_over(places_of(subject), kind, options, bases);
}

}  // namespace

Report check(const Subject& subject, const Options& options, const Runtime& runtime) {
  if (!options.output.empty()) fail("only a repair writes to an output folder");
  if (!options.max_shard_size.empty()) fail("only a repair or a merge writes shards");
  if (subject.staged && (subject.source != &local_disk() || std::ranges::any_of(subject.paths, is_address)))
    fail("only a work tree on the local disk has staged files");
  if (!options.upload_to.empty()) {
    if (subject.paths.size() != 1 || subject.source != &local_disk() || is_address(subject.paths[0]))
      fail("--upload-to goes with one folder on this machine");
    if (!options.source.empty()) fail("--upload-to does not go with --source; run that on its own");
    if (subject.staged || options.deep)
      fail("--upload-to does not go with --{}; run that on its own", options.deep ? "deep" : "staged");
  }
  for (const std::string& path : subject.paths) {
    if (options.deep) refuse_address(path, "--deep", "check", " --deep");
  }
  return run_on(subject, subject.staged ? RunKind::check_staged : RunKind::check, options, runtime);
}

Report repair(const Subject& subject, const Options& options, const Runtime& runtime) {
  if (subject.staged)
    fail("--staged never writes, since a hook's rollback could leave half a repair; run --fix on its own");
  if (subject.source != &local_disk()) fail("only files on the local disk can be repaired");
  if (!options.upload_to.empty()) fail("--upload-to does not go with --fix; repair the folder first");
  if (!options.output.empty() && subject.paths.size() > 1) fail("--output goes with one PATH");
  for (const std::string& path : subject.paths) refuse_address(path, "--fix", "check", " --fix");
  return run_on(subject, RunKind::repair, options, runtime);
}

}  // namespace ckpt_doctor
