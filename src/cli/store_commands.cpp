#include <istream>
#include <ostream>

#include "ckpt_doctor/cli/commands.hpp"
#include "ckpt_doctor/cli/config_file.hpp"
#include "ckpt_doctor/engine/diagnose.hpp"
#include "ckpt_doctor/io/unicode.hpp"
#include "ckpt_doctor/io/wording.hpp"
#include "ckpt_doctor/repair/kept_files.hpp"
#include "ckpt_doctor/repair/transaction.hpp"
#include "ckpt_doctor/rules/registry.hpp"
#include "ckpt_doctor/scan/discover.hpp"
#include "ckpt_doctor/scan/scan.hpp"

namespace ckpt_doctor {
namespace {

// The folders with a store that --fix would have written to, given the same path.
Strings folders_with_store(const Invocation& invocation) {
  const std::string path = paths_of(invocation)[0];
  // A converted file is gone from its folder, and its name may still be given.
  if (!link_status_of(path).exists() && !status_of(Store(parent_of(path)).path()).exists())
    fail("{}: {}", path, system_message(ENOENT));
  if (!link_status_of(path).exists() && !has(base_name(path), ".")) fail("{}: {}", path, system_message(ENOENT));
  Strings folders{folder_of(path)};
  const auto take = [&](const Checkpoint& checkpoint, Placement placement) {
    if ((placement == Placement::named || (placement == Placement::nested && invocation.recursive)) &&
        !contains(folders, checkpoint.folder))
      folders.push_back(checkpoint.folder);
  };
  const bool has_components =
      status_of(join_path(path, "model_index.json")).exists() || status_of(join_path(path, "modules.json")).exists();
  if (folders[0] == path && (has_components || invocation.recursive)) discover(FileTree(), path, {take});
  std::erase_if(folders, [](const std::string& folder) { return !link_status_of(Store(folder).path()).exists(); });
  return folders;
}

bool has_store_below(const std::string& path) {
  if (status_of(path).type != FileType::folder) return false;
  const Strings names = list_folder(path);
  return std::any_of(names.begin(), names.end(),
                     [&](const std::string& name) { return status_of(Store(join_path(path, name)).path()).exists(); });
}

void say(Surroundings& surroundings, const std::string& line) { surroundings.out << printable(line) << "\n"; }

// The first fault that makes the model depend on its originals; empty when it is sound.
std::string reason_to_keep(const Invocation& invocation, const std::string& folder) {
  Checkpoint checkpoint = scan_checkpoint(FileTree(), folder);
  checkpoint.store = {};  // so that a folder saved again after an interrupted repair is judged as it is now
  if (checkpoint.sets.empty() && checkpoint.components.empty()) return "it has no weights";
  const Diagnosis diagnosis = diagnose(std::move(checkpoint), settings_for(invocation, folder).options, all_rules());
  for (const Finding& finding : diagnosis.findings) {
    if (finding.blocks_repair) return finding.message;
  }
  return diagnosis.is_blocked ? "a rule that the settings leave out finds its weights lost or ambiguous" : "";
}

bool is_confirmed(Surroundings& surroundings) {
  surroundings.out << "Delete them? Repairs can then no longer be undone. [y/N] " << std::flush;
  std::string answer;
  if (!std::getline(surroundings.in, answer)) {
    surroundings.out << "\n";
    fail("nothing was deleted, since no answer came; pass --yes to delete without being asked");
  }
  return is_one_of(lower_case(trim(answer)), {"y", "yes"});
}

ExitStatus clean_folder(const Invocation& invocation, Surroundings& surroundings, const std::string& folder) {
  const std::vector<KeptFile> files = kept_files(Store(folder));
  const std::string reason = files.empty() ? "" : reason_to_keep(invocation, folder);
  if (!reason.empty()) {
    say(surroundings,
        fmt::format("{}: nothing was deleted, because the model may need its originals: {}", folder, reason));
    say(surroundings, fmt::format("Run: ckpt-doctor check {}", shell_path(folder)));
    return error_remains;
  }
  std::uint64_t total = 0;
  for (const KeptFile& file : files) {
    total += file.size;
    say(surroundings, fmt::format("  {:>10}  {}{}", human_size(file.size), file.path,
                                  file.is_only_copy ? "  (its values exist nowhere else)" : ""));
  }
  if (!files.empty() && !invocation.yes && !is_confirmed(surroundings)) {
    say(surroundings, "Nothing was deleted.");
    return no_error_remains;
  }
  Session session(surroundings.disk, folder);
  // The question may have waited for hours.
  if (kept_files(session.store) != files || (!files.empty() && !reason_to_keep(invocation, folder).empty()))
    fail("{}: the folder changed in the meantime; nothing was deleted", folder);
  delete_kept_files(session);
  say(surroundings, fmt::format("{}: deleted {}, {}.", folder, count_of(files.size(), "file"), human_size(total)));
  return no_error_remains;
}

}  // namespace

ExitStatus run_undo(const Invocation& invocation, Surroundings& surroundings) {
  bool has_undone = false;
  for (const std::string& folder : folders_with_store(invocation)) {
    const auto changes = undo_repair(surroundings.disk, folder);
    if (!changes) continue;
    has_undone = true;
    Strings names = changes->removed;
    names.insert(names.end(), changes->written.begin(), changes->written.end());
    say(surroundings, names.empty() ? fmt::format("{}: deleted the partial output of an interrupted repair.", folder)
                                    : fmt::format("{}: undid the last repair, of {}.", folder, listing(names)));
    const std::size_t earlier = Store(folder).repairs().size();
    if (earlier > 0) say(surroundings, fmt::format("{} can still be undone.", count_of(earlier, "earlier repair")));
  }
  if (!has_undone)
    fail("{}: there is no repair to undo{}", paths_of(invocation)[0],
         has_store_below(paths_of(invocation)[0]) && !invocation.recursive ? "; nested checkpoints need --recursive"
                                                                           : "");
  return no_error_remains;
}

ExitStatus run_clean(const Invocation& invocation, Surroundings& surroundings) {
  const Strings folders = folders_with_store(invocation);
  if (folders.empty()) say(surroundings, paths_of(invocation)[0] + ": no originals are kept here.");
  ExitStatus status = no_error_remains;
  for (const std::string& folder : folders) status = std::max(status, clean_folder(invocation, surroundings, folder));
  return status;
}

}  // namespace ckpt_doctor
