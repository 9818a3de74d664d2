#include "write/moves.hpp"

#include <set>

#include "base/checksum.hpp"
#include "base/reading.hpp"
#include "base/wording.hpp"
#include "model/file_names.hpp"
#include "source/local_disk.hpp"

namespace ckpt_doctor {
namespace {

struct Move {
  std::string name;
  std::string from;
  std::string to;
};

bool is_there(const std::string& path) { return link_status_of(path).exists(); }

bool is_shard(const std::string& name) {
  const auto parsed = parse_weight_name(base_name(name));
  return parsed && parsed->shard_count > 0;
}

class Mover {
 public:
  Mover(Session& session, const RepairFolder& repair, const Journal& journal)
      : session_(session), repair_(repair), journal_(journal) {
    for (const auto* files : {&journal.removed, &journal.written}) {
      for (const RecordedFile& file : *files) {
        require_no_link_above(file.name);
        folders_.insert(parent_of(in_folder(file)));
      }
    }
  }

  void forward() {
    std::vector<Move> leaving;
    std::vector<Move> arriving;
    std::set<std::string> vacated;
    for (const RecordedFile& file : journal_.removed) {
      const FileStatus here = link_status_of(in_folder(file));
      const FileStatus kept = link_status_of(repair_.original(file.name));
      if (kept.exists() && !kept.is_same_file(here)) continue;
      if (!file.looks_like(here)) conflict(file.name);
      leaving.push_back({file.name, in_folder(file), repair_.original(file.name)});
      vacated.insert(file.name);
    }
    for (const RecordedFile& file : journal_.written) {
      const std::string staged = repair_.new_file(file.name);
      // Moving in deletes nothing, so it need not read again what was just verified.
      const std::string path = is_there(staged) ? staged : in_folder(file);
      if (!file.looks_like(link_status_of(path)) && !is_as_written(path, file)) conflict(file.name);
      if (!is_there(staged)) continue;
      const FileStatus here = link_status_of(in_folder(file));
      if (here.exists() && !vacated.contains(file.name) && !here.is_same_file(link_status_of(staged)))
        conflict(file.name);
      arriving.push_back({file.name, staged, in_folder(file)});
    }
    require_rest_unchanged(vacated);
    session_.adopt_recorded_time();
    // A copy of the folder may lack the empty ones.
    if (session_.disk.make_subfolder(repair_.originals())) session_.disk.sync_folder(repair_.path);
    make(leaving);
    return_files_saved_meanwhile(leaving);
    make(arriving);
    session_.restore_time();
    session_.disk.write_small_file(repair_.done_mark(), "");
    session_.disk.sync_folder(repair_.path);
  }

  void back() {
    std::vector<Move> leaving;
    std::vector<Move> returning;
    std::set<std::string> vacated;
    for (auto file = journal_.written.rbegin(); file != journal_.written.rend(); ++file) {
      const FileStatus here = link_status_of(in_folder(*file));
      const FileStatus staged = link_status_of(repair_.new_file(file->name));
      if (!here.exists() || (staged.exists() && !staged.is_same_file(here)) || is_original_in_place(file->name))
        continue;
      if (!is_as_written(in_folder(*file), *file)) conflict(file->name);
      leaving.push_back({file->name, in_folder(*file), repair_.new_file(file->name)});
      vacated.insert(file->name);
    }
    for (auto file = journal_.removed.rbegin(); file != journal_.removed.rend(); ++file) {
      const FileStatus here = link_status_of(in_folder(*file));
      const FileStatus kept = link_status_of(repair_.original(file->name));
      if (!kept.exists() && here.exists() && !vacated.contains(file->name)) continue;
      if (!kept.exists() || kept.size != file->size) {
        fail("{}: the original {} is no longer whole in {}, so nothing was changed", session_.backups.folder(),
             file->name, repair_.originals());
      }
      if (here.exists() && !vacated.contains(file->name) && !here.is_same_file(kept)) conflict(file->name);
      returning.push_back({file->name, repair_.original(file->name), in_folder(*file)});
    }
    if (!leaving.empty() || !returning.empty()) require_no_later_save();
    if (!leaving.empty()) {
      require_sources();
      for (const Move& move : returning) require_link_target(move);
    }
    if (!later_save()) session_.adopt_recorded_time();
    // Without its mark the repair is an unfinished one, which either command can complete.
    session_.disk.remove(repair_.done_mark());
    session_.disk.make_subfolder(repair_.new_files());
    session_.disk.sync_folder(repair_.path);
    make(leaving);
    make(returning);
    session_.restore_time();
  }

 private:
  [[nodiscard]] std::string in_folder(const RecordedFile& file) const {
    return join_path(session_.backups.folder(), file.name);
  }

  void require_no_link_above(const std::string& name) const {
    const std::string obstacle = obstacle_above(local_disk(), session_.backups.folder(), name);
    if (!obstacle.empty()) fail("{} is a link, and nothing is moved through one; use --output DIR", obstacle);
  }

  [[nodiscard]] static bool names(const std::vector<RecordedFile>& files, const std::string& name) {
    return std::ranges::find(files, name, &RecordedFile::name) != files.end();
  }

  [[nodiscard]] bool is_original_in_place(const std::string& name) const {
    return !repair_.is_done() && names(journal_.removed, name) && !is_there(repair_.original(name));
  }

  // A weight file that has been saved since the repair began.
  [[nodiscard]] std::optional<std::string> later_save() const {
    for (const std::string& name : list_folder(session_.backups.folder())) {
      if (parse_weight_name(name) && !contains(journal_.entries, name) && !has_arrived(name)) return name;
    }
    for (const RecordedFile& file : journal_.untouched) {
      if (parse_weight_name(file.name) && status_of(in_folder(file)).exists() && has_changed(file)) return file.name;
    }
    return std::nullopt;
  }

  // Old weights that return beside newly saved ones could hide them.
  void require_no_later_save() const {
    if (const auto name = later_save()) conflict(*name);
  }

  // Once the rank files of a consolidated checkpoint are deleted, the written files are the only copy.
  void require_sources() const {
    for (const RecordedFile& file : journal_.untouched) {
      if (contains(journal_.sources, file.name) && has_changed(file)) refuse_to_lose(file.name);
    }
  }

  // An original that is a link keeps no values: they are in the file that it leads to.
  void require_link_target(const Move& returning) const {
    const auto text = link_target_of(returning.from);
    if (!text) return;
    const std::string target = text->starts_with('/') ? *text : join_path(parent_of(returning.to), *text);
    const auto is_target = [&](const RecordedFile& file) {
      return base_name(file.name) == base_name(target) &&
             status_of(parent_of(in_folder(file))).is_same_file(status_of(parent_of(target)));
    };
    if (std::any_of(journal_.removed.begin(), journal_.removed.end(), is_target)) return;  // that returns too
    const auto recorded = std::ranges::find(journal_.link_targets, returning.name, &RecordedFile::name);
    const FileStatus status = status_of(target);
    if (recorded == journal_.link_targets.end() ? !status.exists() : recorded->size > 0 && differs(*recorded, status))
      refuse_to_lose(target);
  }

  [[noreturn]] void refuse_to_lose(const std::string& source) const {
    fail(
        "{}: the repair took its values from {}, which is gone or has changed, so undoing it would delete their "
        "only copy. Nothing was changed",
        session_.backups.folder(), source);
  }

  [[nodiscard]] bool has_arrived(const std::string& name) const {
    const FileStatus staged = link_status_of(repair_.new_file(name));
    return names(journal_.written, name) &&
           (!staged.exists() || staged.is_same_file(link_status_of(join_path(session_.backups.folder(), name))));
  }

  [[nodiscard]] bool has_changed(const RecordedFile& file) const { return differs(file, status_of(in_folder(file))); }

  // In a copy of the folder every file has another time, so there only the size tells.
  [[nodiscard]] bool differs(const RecordedFile& file, const FileStatus& status) const {
    return !status.exists() || status.size != file.size || (!file.looks_like(status) && !is_copy_of_folder());
  }

  [[nodiscard]] bool is_copy_of_folder() const {
    const auto has_other_time = [](const RecordedFile& file, const std::string& path) {
      return is_there(path) && !file.looks_like(link_status_of(path));
    };
    return std::any_of(journal_.removed.begin(), journal_.removed.end(),
                       [&](const RecordedFile& file) { return has_other_time(file, repair_.original(file.name)); }) ||
           (journal_.removed.empty() &&
            std::all_of(journal_.written.begin(), journal_.written.end(), [&](const RecordedFile& file) {
              return has_other_time(file, has_arrived(file.name) ? in_folder(file) : repair_.new_file(file.name));
            }));
  }

  void require_rest_unchanged(const std::set<std::string>& vacated) const {
    require_no_later_save();
    for (const RecordedFile& file : journal_.untouched) {
      if (!file.looks_like(status_of(in_folder(file)))) conflict(file.name);
    }
    for (const RecordedFile& file : journal_.removed) {
      if (!vacated.contains(file.name) && !names(journal_.written, file.name) && is_there(in_folder(file)))
        conflict(file.name);
    }
  }

  // A save that opened a file just before it moved must not end up among the originals, which `clean` deletes.
  void return_files_saved_meanwhile(const std::vector<Move>& moved) {
    std::vector<Move> returning;
    for (const RecordedFile& file : journal_.removed) {
      const std::string kept = repair_.original(file.name);
      if (std::ranges::count(moved, file.name, &Move::name) > 0 && !file.looks_like(link_status_of(kept)))
        returning.push_back({file.name, kept, in_folder(file)});
    }
    if (returning.empty()) return;
    make(returning);
    conflict(returning[0].name);
  }

  // The order of the moves keeps a loader from finding a mixture, so a power cut must not change it. Only among
  // shards does it not matter.
  void make(const std::vector<Move>& moves) {
    for (std::size_t i = 0; i < moves.size(); ++i) {
      if (i > 0 && !(is_shard(moves[i - 1].name) && is_shard(moves[i].name))) sync_folders();
      require_no_link_above(moves[i].name);  // a planted journal's earlier move may have brought one in
      session_.disk.move(moves[i].from, moves[i].to);
    }
    sync_folders();
  }

  void sync_folders() {
    for (const std::string& folder : {repair_.originals(), repair_.new_files()}) {
      if (is_there(folder)) session_.disk.sync_folder(folder);
    }
    for (const std::string& folder : folders_) session_.disk.sync_folder(folder);
  }

  [[noreturn]] void conflict(const std::string& name) const {
    fail(
        "{}: {} is not the file that the repair recorded; was the model saved again? Nothing was changed. The "
        "originals are in {}. "
        "To keep the folder as it is now and delete them, run: ckpt-doctor clean {}",
        session_.backups.folder(), name, repair_.originals(), shell_path(session_.backups.folder()));
  }

  Session& session_;
  const RepairFolder& repair_;
  const Journal& journal_;
  std::set<std::string> folders_;
};

}  // namespace

bool is_as_written(const std::string& path, const RecordedFile& file) {
  const FileStatus status = link_status_of(path);
  if (status.type != FileType::regular || status.size != file.size) return false;
  return crc32_of(*local_disk().open(path)) == file.crc;
}

void move_forward(Session& session, const RepairFolder& repair, const Journal& journal) {
  Mover(session, repair, journal).forward();
}
void move_back(Session& session, const RepairFolder& repair, const Journal& journal) {
  Mover(session, repair, journal).back();
}

}  // namespace ckpt_doctor
