#include "ckpt_doctor/repair/transaction.hpp"

#include "ckpt_doctor/repair/moves.hpp"
#include "ckpt_doctor/repair/writer.hpp"

namespace ckpt_doctor {
namespace {

Changes changes_of(const RepairFolder& repair, const Journal& journal) {
  Changes changes;
  for (const RecordedFile& file : journal.written) changes.written.push_back(file.name);
  for (const RecordedFile& file : journal.removed) {
    if (!contains(changes.written, file.name)) changes.removed.push_back(file.name);
  }
  std::sort(changes.written.begin(), changes.written.end());
  std::sort(changes.removed.begin(), changes.removed.end());
  if (!journal.removed.empty()) changes.originals = repair.originals();
  return changes;
}

// Writes the new files into the store, and then the journal that allows moving them.
Journal prepare(Session& session, const RepairFolder& repair, const Plan& plan) {
  Disk& disk = session.disk;
  session.take_over(repair);
  disk.make_folder(repair.new_files());
  disk.make_folder(repair.originals());
  const auto crcs = write_outputs(disk, plan, [&](const std::string& name) { return repair.new_file(name); });

  Journal journal;
  journal.entries = plan.entries;
  journal.only_copies = plan.only_copies;
  for (const std::string& name : plan.removed)
    journal.removed.push_back(RecordedFile::of(name, link_status_of(join_path(plan.folder, name))));
  for (std::size_t i = 0; i < plan.outputs.size(); ++i) {
    journal.written.push_back(
        RecordedFile::of(plan.outputs[i].name, link_status_of(repair.new_file(plan.outputs[i].name))));
    journal.written.back().crc = crcs[i];
  }
  for (const auto& [name, status] : plan.listing) {
    if (status.exists() && !contains(plan.removed, name)) journal.untouched.push_back(RecordedFile::of(name, status));
  }
  require_unchanged(plan);
  stop_if_interrupted();

  const std::string draft = repair.journal() + ".draft";
  disk.write_small_file(draft, format_journal(journal));
  disk.sync_folder(repair.new_files());
  disk.sync_folder(repair.path);
  disk.sync_folder(session.store.path());
  disk.move(draft, repair.journal());
  disk.sync_folder(repair.path);
  return journal;
}

void require_movable(const Plan& plan) {
  Strings names = plan.written();
  names.insert(names.end(), plan.removed.begin(), plan.removed.end());
  for (const std::string& name : names) {
    if (!is_movable_name(name) || !obstacle_above(plan.folder, name).empty()) {
      fail("{}: {} is hidden, behind a link or outside the folder, so it is not moved; use --output DIR", plan.folder,
           name);
    }
  }
  if (::access(plan.folder.c_str(), W_OK) != 0)
    fail("{} is read-only; use --output DIR to repair into another folder", plan.folder);
}

// The failure that led here is the one to report. Whatever this leaves, the next run finds as an unfinished repair.
template <typename Cleanup>
void try_to(Cleanup cleanup) {
  try {
    cleanup();
  } catch (const Error&) {
    return;
  }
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
    try_to([&] { session.discard(repair); });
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
         shell_quote(plan.folder));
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

std::optional<Changes> undo_repair(Disk& disk, const std::string& folder) {
  Session session(disk, folder);
  const auto repair = session.last_repair();
  if (!repair) {
    session.remove_store_if_empty();
    return std::nullopt;
  }
  Changes changes;
  if (repair->has_journal() || repair->is_done()) {
    const Journal journal = read_journal(repair->journal());
    try_to([&] { session.take_over(*repair); });  // a full disk must not prevent an undo
    move_back(session, *repair, journal);
    changes = changes_of(*repair, journal);
  }
  session.discard(*repair);
  return changes;
}

std::vector<KeptFile> kept_files(const Store& store) {
  std::vector<KeptFile> files;
  for (const RepairFolder& repair : store.repairs()) {
    // Without a journal to say otherwise, any original may be the only copy of its values.
    std::optional<Strings> only_copies;
    try_to([&] {
      only_copies = read_journal(repair.journal()).only_copies;
      for (std::string& name : *only_copies) name = repair.original(name);
    });
    for (const std::string& folder : {repair.originals(), repair.new_files()}) {
      if (link_status_of(folder).type != FileType::folder) continue;
      for (const std::string& name : list_folder(folder)) {
        const std::string path = join_path(folder, name);
        const bool is_carried_on = repair.is_done() && only_copies && !contains(*only_copies, path);
        files.push_back({path, link_status_of(path).size, folder == repair.originals() && !is_carried_on});
      }
    }
  }
  for (const std::string& path : store.discarded()) files.push_back({path, size_of_tree(path), false});
  return files;
}

void delete_kept_files(Session& session) {
  for (const std::string& path : session.store.discarded()) session.disk.remove_tree(path);
  // Oldest first and renamed first: if this is stopped, every repair that remains can still be undone whole.
  for (const RepairFolder& repair : session.store.repairs()) {
    const std::string discarded =
        join_path(session.store.path(), fmt::format("{}{}", Store::discarded_prefix, repair.number));
    session.disk.move(repair.path, discarded);
    session.disk.sync_folder(session.store.path());
    session.disk.remove_tree(discarded);
  }
  session.remove_store_if_empty();
}

}  // namespace ckpt_doctor
