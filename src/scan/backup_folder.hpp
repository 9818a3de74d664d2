#pragma once

#include <string>
#include <vector>

#include "base/path.hpp"
#include "model/checkpoint.hpp"

namespace ckpt_doctor {

// The numbered folder of one repair. Its state is which of these files exist, so no step needs to change a file.
struct RepairFolder {
  const Source* source = nullptr;
  std::uint64_t number = 0;
  std::string path;

  [[nodiscard]] std::string owner() const { return path + "/owner.json"; }
  [[nodiscard]] std::string journal() const { return path + "/journal.json"; }  // once the new files are complete
  [[nodiscard]] std::string done_mark() const { return path + "/done"; }        // once all moves are made
  [[nodiscard]] std::string originals() const { return path + "/originals"; }
  [[nodiscard]] std::string new_files() const { return path + "/new"; }
  [[nodiscard]] std::string original(std::string_view name) const;
  [[nodiscard]] std::string new_file(std::string_view name) const;

  [[nodiscard]] bool has_journal() const { return source->link_status(journal()).exists(); }
  [[nodiscard]] bool is_done() const { return source->link_status(done_mark()).exists(); }
};

// Reads the place where a checkpoint's repairs are kept. Nothing here writes.
class BackupFolder {
 public:
  BackupFolder(const Source& source, std::string folder)
      : source_(source), folder_(std::move(folder)), path_(join_path(folder_, backup_path)) {}

  [[nodiscard]] const std::string& folder() const { return folder_; }  // of the checkpoint
  [[nodiscard]] const std::string& path() const { return path_; }

  // Oldest first. None when a link stands in place of the backup folder.
  [[nodiscard]] std::vector<RepairFolder> repairs() const;
  [[nodiscard]] RepairFolder repair_numbered(std::uint64_t number) const;
  // Folders that a `clean` began to delete.
  [[nodiscard]] Strings discarded() const;
  static constexpr std::string_view discarded_prefix = "discarded-";

  [[nodiscard]] BackupSummary summary() const;

 private:
  [[nodiscard]] Strings subfolders() const;

  const Source& source_;
  std::string folder_;
  std::string path_;
};

}  // namespace ckpt_doctor
