#include "write/transaction.hpp"

#include <set>

#include "base/wording.hpp"
#include "source/local_disk.hpp"
#include "source/overlay.hpp"
#include "write/checks.hpp"
#include "write/moves.hpp"
#include "write/writer.hpp"

namespace ckpt_doctor {
namespace {

Changes changes_of(const RepairFolder& repair, const Journal& journal) {
  Changes changes =
      net_changes(transformed(journal.written, &RecordedFile::name), transformed(journal.removed, &RecordedFile::name));
  if (!journal.removed.empty()) changes.originals = repair.originals();
  return changes;
}

// The paths of the files that the outputs take their values from.
std::set<std::string> paths_read_for(const Plan& plan) {
  std::set<std::string> paths;
  for (const Output& output : plan.outputs) {
    for (const Tensor& tensor : output.tensors) {
      for_each_storage(tensor, [&](const StoragePtr& storage) { paths.insert(storage->file->path()); });
    }
  }
  return paths;
}

// The folder as it will be once the files are moved.
Overlay result_of(const RepairFolder& repair, const Plan& plan) {
  std::set<std::string> leaving;
  for (const std::string& name : plan.removed) leaving.insert(join_path(plan.folder, name));
  std::map<std::string, std::string> staged;
  for (const Output& output : plan.outputs) staged[join_path(plan.folder, output.name)] = repair.new_file(output.name);
  return {local_disk(), std::move(leaving), local_disk(), std::move(staged)};
}

// The backup folder is ignored by git, and `git clean -X` deletes all that is ignored, apart from other repositories.
void hide_from_git_clean(Disk& disk, const RepairFolder& repair) {
  const std::string git = join_path(repair.path, ".git");
  for (const std::string& folder : {git, git + "/objects", git + "/refs"}) disk.make_subfolder(folder);
  disk.write_small_file(git + "/HEAD", "ref: refs/heads/main\n");
}

// Writes the new files into the backup folder, and then the journal that allows moving them.
Journal prepare(Session& session, const RepairFolder& repair, const Plan& plan) {
  Disk& disk = session.disk;
  disk.make_subfolder(repair.new_files());
  disk.make_subfolder(repair.originals());
  hide_from_git_clean(disk, repair);
  const auto crcs = write_outputs(disk, plan, [&](const std::string& name) { return repair.new_file(name); });

  Journal journal;
  journal.entries = plan.sources.at(0)->entries;
  journal.only_copies = plan.only_copies;
  for (const std::string& name : plan.removed) {
    const std::string path = join_path(plan.folder, name);
    const FileStatus status = link_status_of(path);
    journal.removed.push_back(RecordedFile::of(name, status));
    if (status.type == FileType::link) journal.link_targets.push_back(RecordedFile::of(name, status_of(path)));
  }
  for (std::size_t i = 0; i < plan.outputs.size(); ++i) {
    journal.written.push_back(
        RecordedFile::of(plan.outputs[i].name, link_status_of(repair.new_file(plan.outputs[i].name))));
    journal.written.back().crc = crcs[i];
  }
  const std::set<std::string> read = paths_read_for(plan);
  for (const auto& [name, status] : plan.sources.at(0)->listing) {
    if (!status.exists() || contains(plan.removed, name) || !stays_inside(name)) continue;
    journal.untouched.push_back(RecordedFile::of(name, status));
    if (read.contains(join_path(plan.folder, name))) journal.sources.push_back(name);
  }
  if (Session::has_lost(repair)) fail("{}: another ckpt-doctor has taken over this repair", plan.folder);
  check_again(plan, result_of(repair, plan), plan.folder);
  require_unchanged(plan);
  stop_if_interrupted();

  const std::string draft = repair.journal() + ".draft";
  disk.write_small_file(draft, format_journal(journal));
  read_journal(draft);  // nothing moves unless `undo` will be able to read this
  disk.sync_folder(repair.new_files());
  disk.sync_folder(repair.path);
  disk.sync_folder(session.backups.path());
  disk.move(draft, repair.journal());
  disk.sync_folder(repair.path);
  return journal;
}

}  // namespace

Changes commit_repair(Disk& disk, const Plan& plan) {
  Session session(disk, plan.folder);
  require_movable(plan);
  require_unchanged(plan);
  require_space(disk, plan.folder, plan.size());
  const RepairFolder repair = session.begin_repair();
  Journal journal;
  try {
    journal = prepare(session, repair, plan);
  } catch (const std::exception&) {
    // Whatever this leaves, the next run finds as an unfinished repair.
    if (!Session::has_lost(repair)) try_to([&] { session.discard(repair); });
    throw;
  }
  try {
    move_forward(session, repair, journal);
  } catch (const Error& error) {
    try_to([&] {
      move_back(session, repair, journal);
      session.discard(repair);
    });
    if (!repair.has_journal()) throw;
    fail("{}. The repair is unfinished: run it again, or run ckpt-doctor undo {}", error.what(),
         shell_path(plan.folder));
  }
  return changes_of(repair, journal);
}

Changes finish_interrupted_repair(Disk& disk, const std::string& folder) {
  Session session(disk, folder);
  const auto repair = session.last_repair();
  if (!repair || repair->is_done()) return {};
  if (!repair->has_journal()) {
    session.discard(*repair);
    return {};
  }
  const Journal journal = read_journal(repair->journal());
  session.take_over(*repair);
  move_forward(session, *repair, journal);
  return changes_of(*repair, journal);
}

std::optional<Changes> undo_repair(Disk& disk, const std::string& folder, const std::string& only_of) {
  Session session(disk, folder);
  const auto repair = session.last_repair();
  if (!repair) {
    session.remove_backup_folder_if_empty();
    return std::nullopt;
  }
  Changes changes;
  if (repair->has_journal() || repair->is_done()) {
    const Journal journal = read_journal(repair->journal());
    changes = changes_of(*repair, journal);
    if (!only_of.empty() && !contains(changes.written, only_of) && !contains(changes.removed, only_of))
      fail("{}: the last repair in its folder was of {}; to undo that, name the folder", join_path(folder, only_of),
           listing(changes.written.empty() ? changes.removed : changes.written));
    try_to([&] { session.take_over(*repair); });  // a full disk must not prevent an undo
    move_back(session, *repair, journal);
  }
  session.discard(*repair);
  return changes;
}

}  // namespace ckpt_doctor
