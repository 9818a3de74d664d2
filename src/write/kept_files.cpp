#include "write/kept_files.hpp"

#include <span>

#include "base/reading.hpp"
#include "model/file_names.hpp"
#include "source/local_disk.hpp"
#include "write/moves.hpp"

namespace ckpt_doctor {
namespace {

// Whether the weights that a repair left are still in the folder, or were taken further by a later repair.
bool is_result_intact(const BackupFolder& backups, const Journal& journal, std::span<const RepairFolder> later) {
  const auto is_intact = [&](const RecordedFile& file) {
    if (file.name.ends_with(".json") || (!file.crc && !parse_weight_name(base_name(file.name)))) return true;
    const auto keeper = std::find_if(later.begin(), later.end(), [&](const RepairFolder& repair) {
      return link_status_of(repair.original(file.name)).exists();
    });
    const std::string path =
        keeper != later.end() ? keeper->original(file.name) : join_path(backups.folder(), file.name);
    return file.crc ? is_as_written(path, file) : file.looks_like(status_of(path));
  };
  return std::ranges::all_of(journal.written, is_intact) && std::ranges::all_of(journal.untouched, is_intact);
}

// The paths of the originals whose values live on. Any other may be the only copy.
Strings carried_on(const BackupFolder& backups, const RepairFolder& repair, std::span<const RepairFolder> later) {
  Strings paths;
  try_to([&] {
    const Journal journal = read_journal(repair.journal());
    if (!repair.is_done() || !is_result_intact(backups, journal, later)) return;
    for (const RecordedFile& file : journal.removed) {
      if (!contains(journal.only_copies, file.name)) paths.push_back(repair.original(file.name));
    }
  });
  return paths;
}

}  // namespace

std::vector<KeptFile> kept_files(const BackupFolder& backups) {
  std::vector<KeptFile> files;
  const std::vector<RepairFolder> repairs = backups.repairs();
  for (std::size_t i = 0; i < repairs.size(); ++i) {
    const RepairFolder& repair = repairs[i];
    const Strings redundant = carried_on(backups, repair, std::span(repairs).subspan(i + 1));
    for (const std::string& folder : {repair.originals(), repair.new_files()}) {
      if (link_status_of(folder).type != FileType::folder) continue;
      for (const std::string& name : list_folder(folder)) {
        const std::string path = join_path(folder, name);
        files.push_back({path, link_status_of(path).size, folder == repair.originals() && !contains(redundant, path)});
      }
    }
  }
  for (const std::string& path : backups.discarded()) files.push_back({path, size_of_tree(local_disk(), path), false});
  return files;
}

void delete_kept_files(Session& session) {
  for (const std::string& path : session.backups.discarded()) session.disk.remove_tree(path);
  // Oldest first and renamed first: if this is stopped, every repair that remains can still be undone whole.
  for (const RepairFolder& repair : session.backups.repairs()) session.disk.remove_tree(session.retire(repair));
  session.remove_backup_folder_if_empty();
}

}  // namespace ckpt_doctor
