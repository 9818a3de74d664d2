#include <istream>
#include <ostream>

#include "base/error.hpp"
#include "base/unicode.hpp"
#include "base/wording.hpp"
#include "ckpt_doctor/ckpt_doctor.hpp"
#include "cli/commands.hpp"

namespace ckpt_doctor {
namespace {

void say(Environment& environment, const std::string& line) { environment.out << printable(line) << "\n"; }

bool is_confirmed(Environment& environment) {
  environment.out << "Delete them? Repairs can then no longer be undone. [y/N] " << std::flush;
  std::string answer;
  if (!std::getline(environment.in, answer)) {
    environment.out << "\n";
    fail("nothing was deleted, since no answer came; pass --yes to delete without being asked");
  }
  return is_one_of(lower_case(trim(answer)), {"y", "yes"});
}

ExitStatus clean_folder(const Invocation& invocation, Environment& environment, const std::string& folder) {
  const Backups backups = backups_of(folder, environment.runtime);
  if (!backups.reason_to_keep.empty()) {
    say(environment, fmt::format("{}: nothing was deleted, because the model may need its originals: {}", folder,
                                 backups.reason_to_keep));
    say(environment, fmt::format("Run: ckpt-doctor check {}", shell_path(folder)));
    return error_remains;
  }
  std::uint64_t total = 0;
  for (const KeptFile& file : backups.files) {
    total += file.size;
    say(environment, fmt::format("  {:>10}  {}{}", human_size(file.size), file.path,
                                 file.is_only_copy ? "  (its values exist nowhere else)" : ""));
  }
  if (!backups.files.empty() && !invocation.yes && !is_confirmed(environment)) {
    say(environment, "Nothing was deleted.");
    return no_error_remains;
  }
  clean(folder, backups, environment.runtime);
  say(environment,
      fmt::format("{}: deleted {}, {}.", folder, count_of(backups.files.size(), "file"), human_size(total)));
  return no_error_remains;
}

}  // namespace

ExitStatus run_undo(const Invocation& invocation, Environment& environment) {
  const std::string& path = invocation.operands[0];
  bool has_undone = false;
  for (const std::string& folder : folders_with_backups(path, invocation.options.recursive)) {
    const auto undone = undo(folder, environment.runtime, path);
    if (!undone) continue;
    has_undone = true;
    Strings names = undone->changes.removed;
    names.insert(names.end(), undone->changes.written.begin(), undone->changes.written.end());
    say(environment, names.empty() ? fmt::format("{}: deleted the partial output of an interrupted repair.", folder)
                                   : fmt::format("{}: undid the last repair, of {}.", folder, listing(names)));
    if (undone->earlier_repairs > 0)
      say(environment, fmt::format("{} can still be undone.", count_of(undone->earlier_repairs, "earlier repair")));
  }
  if (has_undone) return no_error_remains;
  const bool has_nested = folders_with_backups(path, true) != folders_with_backups(path, invocation.options.recursive);
  fail("{}: there is no repair to undo{}", path, has_nested ? "; nested checkpoints need --recursive" : "");
}

ExitStatus run_clean(const Invocation& invocation, Environment& environment) {
  const Strings folders = folders_with_backups(invocation.operands[0], invocation.options.recursive);
  if (folders.empty()) say(environment, invocation.operands[0] + ": no originals are kept here.");
  ExitStatus status = no_error_remains;
  for (const std::string& folder : folders) status = std::max(status, clean_folder(invocation, environment, folder));
  return status;
}

}  // namespace ckpt_doctor
