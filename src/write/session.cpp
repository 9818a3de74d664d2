#include "write/session.hpp"

#include <array>
#include <cerrno>
#include <chrono>
#include <csignal>

#include "base/reading.hpp"
#include "source/hub/cache.hpp"
#include "source/local_disk.hpp"
#include "write/journal.hpp"

namespace ckpt_doctor {
namespace {

constexpr std::chrono::minutes patience_with_other_hosts{10};

std::string host_name() {
  std::array<char, 256> name{};
  return ::gethostname(name.data(), name.size() - 1) == 0 && name[0] != '\0' ? name.data() : "unknown";
}

// A repair at work keeps changing these, so their age tells whether it is alive where no lock can.
std::chrono::nanoseconds time_since_activity(const RepairFolder& repair) {
  std::int64_t newest =
      std::max(link_status_of(repair.path).modified_ns, link_status_of(repair.originals()).modified_ns);
  if (link_status_of(repair.new_files()).type == FileType::folder) {
    for (const std::string& name : list_folder(repair.new_files())) {
      newest = std::max(newest, link_status_of(join_path(repair.new_files(), name)).modified_ns);
    }
  }
  return std::chrono::system_clock::now().time_since_epoch() -
         std::chrono::nanoseconds(std::max<std::int64_t>(newest, 0));
}

}  // namespace

Session::Session(Disk& target, const std::string& folder) : disk(target), backups(local_disk(), folder) {
  stop_if_interrupted();
  if (is_cache_snapshot(folder))
    fail("{} is in a Hugging Face cache, which is never changed in place; use --output DIR", folder);
  const std::string obstacle = obstacle_above(local_disk(), folder, std::string(backup_path) + "/");
  if (!obstacle.empty())
    fail("{} is a link or a file, and originals are never moved through one; remove it or use --output DIR", obstacle);
  if (!is_writable(folder)) fail("{} is read-only; use --output DIR to repair into another folder", folder);
  const Disk::Locking locking = disk.lock(folder, lock_);
  if (locking == Disk::Locking::busy)
    fail("{}: another ckpt-doctor is changing this folder; wait for it to finish", folder);
  folder_modified_ns_ = recorded_modified_ns_ = status_of(folder).modified_ns;

  const auto last = last_repair();
  if (!last) return;
  for (const std::string& part : {last->originals(), last->new_files()}) {
    if (link_status_of(part).exists() && link_status_of(part).type != FileType::folder)
      fail("{} is not a folder, so the backup folder cannot be trusted", part);
  }
  if (last->is_done()) return;
  require_abandoned(*last, locking);
  const auto owner = read_owner(last->owner());
  if (owner && last->has_journal()) recorded_modified_ns_ = owner->folder_modified_ns;
}

Session::~Session() { restore_time(); }

// The time is a courtesy, and must neither fail a repair nor mask the failure that may be unwinding.
void Session::restore_time() {
  if (status_of(backups.folder()).modified_ns != folder_modified_ns_)
    try_to([&] { disk.set_modified(backups.folder(), folder_modified_ns_); });
}

// Cluster file systems may lock per node only, or not at all.
void Session::require_abandoned(const RepairFolder& repair, Disk::Locking locking) const {
  const auto owner = read_owner(repair.owner());
  if (!owner) return;
  if (owner->host != host_name()) {
    if (time_since_activity(repair) > patience_with_other_hosts) return;
    fail("{}: a repair on {} was at work less than {} minutes ago. Wait, or if it has stopped, delete {}",
         backups.folder(), owner->host, patience_with_other_hosts.count(), repair.owner());
  }
  const auto process = static_cast<pid_t>(owner->process);
  if (locking == Disk::Locking::unsupported && process > 0 && process != ::getpid() &&
      (::kill(process, 0) == 0 || errno == EPERM)) {
    fail("{}: process {} is repairing this folder. Wait, or if it has stopped, delete {}", backups.folder(), process,
         repair.owner());
  }
}

std::optional<RepairFolder> Session::last_repair() const {
  const std::vector<RepairFolder> repairs = backups.repairs();
  return repairs.empty() ? std::nullopt : std::optional(repairs.back());
}

void Session::make_backup_folder() {
  std::string path = backups.folder();
  for (const std::string_view part : split(backup_path, '/')) {
    const std::string parent = std::exchange(path, join_path(path, part));
    if (!disk.make_subfolder(path)) continue;
    restore_time();
    disk.sync_folder(parent);
  }
  const std::string gitignore = join_path(path, ".gitignore");
  if (link_status_of(gitignore).size == 0) {
    disk.remove(gitignore);
    disk.write_small_file(gitignore, "*\n");
  }
}

RepairFolder Session::begin_repair() {
  const auto last = last_repair();
  if (last && !last->is_done()) fail("{}: an earlier repair is unfinished; run the command again", backups.folder());
  RepairFolder repair = backups.repair_numbered(last ? last->number + 1 : 1);
  const FileStatus occupant = link_status_of(repair.path);
  if (repair.number == 0 || (occupant.exists() && occupant.type != FileType::folder))
    fail("{} holds something that no repair made, so it cannot be trusted; use --output DIR", backups.path());
  bool is_made = false;
  try {
    make_backup_folder();
    // Making a folder is atomic on every file system, so of two repairs that the lock let through, one stops here.
    is_made = disk.make_subfolder(repair.path);
    if (!is_made) fail("{}: another ckpt-doctor has just begun to change this folder", backups.folder());
    sign(repair);
  } catch (const Error&) {
    try_to([&] { is_made && !has_lost(repair) ? discard(repair) : remove_backup_folder_if_empty(); });
    throw;
  }
  return repair;
}

void Session::sign(const RepairFolder& repair) {
  disk.write_small_file(repair.owner(), format_owner({host_name(), ::getpid(), recorded_modified_ns_}));
}

void Session::take_over(const RepairFolder& repair) {
  disk.remove(repair.owner());
  sign(repair);
}

bool Session::has_lost(const RepairFolder& repair) {
  const auto owner = read_owner(repair.owner());
  return owner && (owner->host != host_name() || owner->process != ::getpid());
}

void Session::discard(const RepairFolder& repair) {
  if (link_status_of(repair.originals()).exists() && !list_folder(repair.originals()).empty()) {
    if (!repair.has_journal())
      fail("{} has lost its journal; move the files in {} back by hand", repair.path, repair.originals());
    retire(repair);  // someone else left a file among the originals, and only `clean` deletes
    return;
  }
  if (repair.has_journal()) {
    disk.remove(repair.journal());
    disk.sync_folder(repair.path);
  }
  disk.remove(repair.originals());  // fails unless it is empty
  disk.remove_tree(repair.path);
  disk.sync_folder(backups.path());
  remove_backup_folder_if_empty();
}

std::string Session::retire(const RepairFolder& repair) {
  std::string path = join_path(backups.path(), fmt::format("{}{}", BackupFolder::discarded_prefix, repair.number));
  while (link_status_of(path).error == 0) path += '+';
  disk.move(repair.path, path);
  disk.sync_folder(backups.path());
  return path;
}

void Session::remove_backup_folder_if_empty() {
  std::string path = backups.path();
  if (link_status_of(path).exists() && list_folder(path) == Strings{".gitignore"})
    disk.remove(join_path(path, ".gitignore"));
  for (std::size_t level = 0; level < split(backup_path, '/').size(); ++level, path = parent_of(path)) {
    if (!link_status_of(path).exists()) continue;
    if (!list_folder(path).empty()) return;
    disk.remove(path);
  }
}

}  // namespace ckpt_doctor
