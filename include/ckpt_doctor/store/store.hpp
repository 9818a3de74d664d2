#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "ckpt_doctor/model/checkpoint.hpp"

namespace ckpt_doctor {

// The numbered folder of one repair. Its state is which of these files exist, so no step needs to change a file.
struct RepairFolder {
  std::uint64_t number = 0;
  std::string path;

  [[nodiscard]] std::string owner() const { return path + "/owner.json"; }
  [[nodiscard]] std::string journal() const { return path + "/journal.json"; }  // once the new files are complete
  [[nodiscard]] std::string done_mark() const { return path + "/done"; }        // once all moves are made
  [[nodiscard]] std::string originals() const { return path + "/originals"; }
  [[nodiscard]] std::string new_files() const { return path + "/new"; }
  [[nodiscard]] std::string original(std::string_view name) const;
  [[nodiscard]] std::string new_file(std::string_view name) const;

  [[nodiscard]] bool has_journal() const { return link_status_of(journal()).exists(); }
  [[nodiscard]] bool is_done() const { return link_status_of(done_mark()).exists(); }
};

// Reads the place where a checkpoint's repairs are kept. Nothing here writes.
class Store {
 public:
  explicit Store(std::string folder) : folder_(std::move(folder)), path_(join_path(folder_, store_path)) {}

  [[nodiscard]] const std::string& folder() const { return folder_; }
  [[nodiscard]] const std::string& path() const { return path_; }

  // Oldest first. None when a link stands in place of the store.
  [[nodiscard]] std::vector<RepairFolder> repairs() const;
  [[nodiscard]] RepairFolder repair_numbered(std::uint64_t number) const;

  // Folders that a `clean` began to delete.
  [[nodiscard]] Strings discarded() const;
  static constexpr std::string_view discarded_prefix = "discarded-";

  [[nodiscard]] StoreSummary summary() const;

 private:
  [[nodiscard]] Strings subfolders() const;

  std::string folder_;
  std::string path_;
};

// The first folder on the way from `root` to `name` that is a link or a file; "" when there is none.
std::string obstacle_above(const std::string& root, std::string_view name);

}  // namespace ckpt_doctor
