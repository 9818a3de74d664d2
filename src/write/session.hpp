#pragma once

#include <boost/core/noncopyable.hpp>
#include <cstdint>
#include <optional>
#include <string>

#include "base/interrupts.hpp"
#include "scan/backup_folder.hpp"
#include "write/disk.hpp"

namespace ckpt_doctor {

// The exclusive right to change a checkpoint. While it lives, Ctrl-C waits for a safe point; when it ends, however
// that happens, the folder has its old modification time again, because Trainer deletes checkpoints by it.
class Session : boost::noncopyable {
 public:
  // Throws Error if another repair is at work, or if the folder must not be changed.
  Session(Disk& target, const std::string& folder);
  ~Session();

  Disk& disk;
  const BackupFolder backups;

  [[nodiscard]] std::optional<RepairFolder> last_repair() const;

  // Records that a new repair has begun.
  RepairFolder begin_repair();

  // Marks an earlier repair as being worked on by this process.
  void take_over(const RepairFolder& repair);

  // Whether another process, having given this one up for dead, has made the repair its own.
  [[nodiscard]] static bool has_lost(const RepairFolder& repair);

  // Aims for the time that the folder had before an interrupted repair. Only right if nothing was saved since.
  void adopt_recorded_time() { folder_modified_ns_ = recorded_modified_ns_; }
  void restore_time();

  // Deletes a repair that holds no originals, and the backup folder itself once it is empty.
  void discard(const RepairFolder& repair);
  void remove_backup_folder_if_empty();

  // Takes a repair out of those that can be undone, in one step, and returns where its files now are.
  std::string retire(const RepairFolder& repair);

 private:
  void make_backup_folder();
  void sign(const RepairFolder& repair);
  void require_abandoned(const RepairFolder& repair, Disk::Locking locking) const;

  DeferredInterrupts interrupts_;
  Descriptor lock_;
  std::int64_t folder_modified_ns_ = 0;
  std::int64_t recorded_modified_ns_ = 0;
};

}  // namespace ckpt_doctor
