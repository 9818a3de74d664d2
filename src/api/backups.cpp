#include <cerrno>

#include "api/places.hpp"
#include "api/settings_file.hpp"
#include "base/executor.hpp"
#include "ckpt_doctor/ckpt_doctor.hpp"
#include "engine/diagnose.hpp"
#include "rules/registry.hpp"
#include "scan/discover.hpp"
#include "scan/scan.hpp"
#include "source/local_disk.hpp"
#include "write/kept_files.hpp"
#include "write/transaction.hpp"

namespace ckpt_doctor {
namespace {

bool has_backups(const std::string& folder) { return link_status_of(join_path(folder, backup_path)).exists(); }

std::string reason_to_keep(const std::string& folder, const std::vector<KeptFile>& kept) {
  Checkpoint checkpoint = scan_checkpoint(local_disk(), folder);
  checkpoint.folder.edit()
      .backups = {};  // so that a folder saved again after an interrupted repair is judged as it is now
  // A GGUF file is no stand-in for the originals of other weights.
  const auto lives_on_by_itself = [](const KeptFile& file) {
    return is_self_contained_name(file.path) && !file.is_only_copy;
  };
  if (checkpoint.sets.empty() && checkpoint.folder->components.empty() &&
      !std::ranges::all_of(kept, lives_on_by_itself))
    return "it has no weights";
  const CheckpointReport report =
      diagnose(std::move(checkpoint), settings_for(local_disk(), folder, {}).settings, all_rules()).report;
  for (const ReportedFinding& finding : report.findings) {
    if (finding.blocks_repair) return finding.message;
  }
  return report.is_blocked ? "a rule that the settings leave out finds its weights lost or ambiguous" : "";
}

}  // namespace

Strings folders_with_backups(const std::string& path, bool recursive) {
  const Runtime usual;
  const RuntimeScope scope(usual);
  const std::string root = without_trailing_slashes(path);
  // A converted file is gone from its folder, and its name may still be given.
  if (!link_status_of(root).exists() && !(has(base_name(root), ".") && has_backups(parent_of(root))))
    fail("{}: {}", root, system_message(ENOENT));
  Strings folders{folder_of(local_disk(), root)};
  const auto take = [&](const Checkpoint& checkpoint, Placement placement) {
    const bool is_wanted = placement == Placement::named || (placement == Placement::nested && recursive);
    if (is_wanted && !contains(folders, checkpoint.folder->path)) folders.push_back(checkpoint.folder->path);
    return [] {};
  };
  if (folders[0] == root && (recursive || has_components(local_disk(), root))) discover(local_disk(), root, {take});
  std::erase_if(folders, std::not_fn(has_backups));
  return folders;
}

std::optional<Undone> undo(const std::string& folder, const Runtime& runtime, const std::string& named) {
  const RuntimeScope scope(runtime);
  const std::string name(base_name(named));
  const bool is_own_model = is_self_contained_name(name) && status_of(named).type != FileType::folder;
  auto changes = undo_repair(disk_of(runtime), folder, is_own_model ? name : "");
  if (!changes) return std::nullopt;
  return Undone{std::move(*changes), BackupFolder(local_disk(), folder).repairs().size()};
}

Backups backups_of(const std::string& folder, const Runtime& runtime) {
  const RuntimeScope scope(runtime);
  Backups backups{kept_files(BackupFolder(local_disk(), folder))};
  if (!backups.files.empty()) backups.reason_to_keep = reason_to_keep(folder, backups.files);
  return backups;
}

void clean(const std::string& folder, const Backups& approved, const Runtime& runtime) {
  if (!approved.reason_to_keep.empty())
    fail("{}: the model may need its originals: {}", folder, approved.reason_to_keep);
  Session session(disk_of(runtime), folder);
  // The approval may be hours old.
  if (backups_of(folder, runtime) != approved)
    fail("{}: the folder changed in the meantime; nothing was deleted", folder);
  delete_kept_files(session);
}

}  // namespace ckpt_doctor
