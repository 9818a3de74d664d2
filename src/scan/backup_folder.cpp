#include "scan/backup_folder.hpp"

#include "base/error.hpp"
#include "base/reading.hpp"

namespace ckpt_doctor {
namespace {

// A shard may sit in a subfolder; in the backup folder every file stands at one level.
std::string flattened(std::string_view name) {
  return percent_encoded(name, [](char letter) { return letter == '/' || letter == '%'; });
}

}  // namespace

std::string RepairFolder::original(std::string_view name) const { return join_path(originals(), flattened(name)); }
std::string RepairFolder::new_file(std::string_view name) const { return join_path(new_files(), flattened(name)); }

Strings BackupFolder::subfolders() const {
  if (source_.link_status(path_).type != FileType::folder || !obstacle_above(source_, folder_, backup_path).empty())
    return {};
  return filtered(source_.list(path_), [&](const std::string& name) {
    return source_.link_status(join_path(path_, name)).type == FileType::folder;
  });
}

RepairFolder BackupFolder::repair_numbered(std::uint64_t number) const {
  return {&source_, number, fmt::format("{}/{}", path_, number)};
}

std::vector<RepairFolder> BackupFolder::repairs() const {
  std::vector<RepairFolder> found;
  for (const std::string& name : subfolders()) {
    const auto number = parse_number(name);
    if (number && std::to_string(*number) == name) found.push_back(repair_numbered(*number));
  }
  return found;
}

Strings BackupFolder::discarded() const {
  Strings paths;
  for (const std::string& name : subfolders()) {
    if (name.starts_with(discarded_prefix)) paths.push_back(join_path(path_, name));
  }
  return paths;
}

BackupSummary BackupFolder::summary() const {
  BackupSummary summary;
  try {
    for (const RepairFolder& repair : repairs()) {
      for (const std::string& part : {repair.originals(), repair.new_files()}) {
        if (source_.link_status(part).type == FileType::folder) summary.size += size_of_tree(source_, part);
      }
      summary.has_unfinished_repair = !repair.is_done();
      summary.has_begun_moving = !repair.is_done() && repair.has_journal();
    }
    for (const std::string& path : discarded()) summary.size += size_of_tree(source_, path);
  } catch (const ReadError&) {
    // Another user's backup folder does not keep this one from checking the model.
  }
  return summary;
}

}  // namespace ckpt_doctor
