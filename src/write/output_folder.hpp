#pragma once

#include <set>
#include <string>
#include <vector>

#include "write/disk.hpp"
#include "write/plan.hpp"

namespace ckpt_doctor {

// What --output writes: the repairs of one or more checkpoints below a root, and copies of the models' other files.
class OutputFolder {
 public:
  // Throws Error unless `destination` is absent or empty, and lies outside `root`. The result belongs to the owner of
  // `owned`, which is the root unless it is given.
  OutputFolder(std::string root, std::string destination, const std::string& owned = "");

  // Adds a checkpoint's repair. Its training state is left out: it would not match the repaired names.
  void add(Plan plan, const Strings& training_state, const Strings& components);

  // Keeps a folder that the settings exclude out of the copy, unless it is a part of a pipeline.
  void exclude(const std::string& folder);
  [[nodiscard]] const Strings& excluded() const { return excluded_; }

  // Adds the other files of the models that were added, following links to components.
  void add_untouched_files();

  // In place of that call: a file or a subfolder of the model, from any folder.
  void add_copy(const std::string& name, const std::string& folder);
  void add_subfolder(const std::string& name, const std::string& folder);
  // The files and folders that those calls passed over, apart from training state and replaced files.
  [[nodiscard]] const Strings& uncopied() const { return uncopied_; }
  // Has the write fail if another folder that it reads from has changed since it was scanned.
  void watch(const Checkpoint& other);

  [[nodiscard]] std::uint64_t size() const { return plan_.size(); }

  // The files appear only once all are written, verified and synced.
  void write(Disk& disk);

 private:
  [[nodiscard]] std::string relative(const std::string& folder) const;
  void add_untouched(const std::string& subfolder, const std::string& folder, std::uint64_t depth);
  [[nodiscard]] FileRole role_of(const std::string& name) const;
  [[nodiscard]] bool may_enter(const std::string& name, const std::string& folder) const;
  [[nodiscard]] bool may_copy(const std::string& name, const std::string& folder) const;
  void write_into(Disk& disk, const std::string& partial);
  void publish_by_copying(Disk& disk, const std::string& partial, const std::string& top) const;

  std::string root_;
  std::string folder_;  // the root, or the folder that holds it
  std::string destination_;
  std::optional<Access> access_;  // of the destination
  Plan plan_;
  std::vector<Plan> sources_;  // without their outputs
  std::vector<Plan> watched_;
  Strings left_out_;  // or added already
  Strings excluded_;
  Strings components_;
  std::set<std::string> model_folders_{""};
  std::set<std::string> scanned_;  // files that the scans took for the models'
  std::set<std::string> weights_;  // those of them that were read as weights
  Strings uncopied_;
};

}  // namespace ckpt_doctor
