#include "ckpt_doctor/repair/moves.hpp"

#include <set>

#include "ckpt_doctor/io/checksum.hpp"
#include "ckpt_doctor/model/file_names.hpp"

namespace ckpt_doctor {
namespace {

struct Move {
  std::string from;
  std::string to;
};

bool is_there(const std::string& path) { return link_status_of(path).exists(); }

// A copy of the folder has other file times, so the content decides when the time does not match.
bool is_as_written(const std::string& path, const RecordedFile& file) {
  const FileStatus status = link_status_of(path);
  if (status.type != FileType::regular || status.size != file.size) return false;
  return file.looks_like(status) || crc32_of(*File::open(path)) == file.crc;
}

class Mover {
 public:
  Mover(Session& session, const RepairFolder& repair, const Journal& journal)
      : session_(session), repair_(repair), journal_(journal) {
    for (const auto* files : {&journal.removed, &journal.written}) {
      for (const RecordedFile& file : *files) {
        const std::string obstacle = obstacle_above(session.store.folder(), file.name);
        if (!obstacle.empty()) fail("{} is a link, and nothing is moved through one; use --output DIR", obstacle);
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
      leaving.push_back({in_folder(file), repair_.original(file.name)});
      vacated.insert(file.name);
    }
    for (const RecordedFile& file : journal_.written) {
      const std::string staged = repair_.new_file(file.name);
      if (!is_as_written(is_there(staged) ? staged : in_folder(file), file)) conflict(file.name);
      if (!is_there(staged)) continue;
      const FileStatus here = link_status_of(in_folder(file));
      if (here.exists() && !vacated.contains(file.name) && !here.is_same_file(link_status_of(staged)))
        conflict(file.name);
      arriving.push_back({staged, in_folder(file)});
    }
    require_rest_unchanged(vacated);
    make(leaving);
    make(arriving);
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
      leaving.push_back({in_folder(*file), repair_.new_file(file->name)});
      vacated.insert(file->name);
    }
    for (auto file = journal_.removed.rbegin(); file != journal_.removed.rend(); ++file) {
      const FileStatus here = link_status_of(in_folder(*file));
      const FileStatus kept = link_status_of(repair_.original(file->name));
      if (!kept.exists() && here.exists() && !vacated.contains(file->name)) continue;
      if (!kept.exists() || kept.size != file->size) {
        fail("{}: the original {} is no longer whole in {}, so nothing was changed", session_.store.folder(),
             file->name, repair_.originals());
      }
      if (here.exists() && !vacated.contains(file->name) && !here.is_same_file(kept)) conflict(file->name);
      returning.push_back({repair_.original(file->name), in_folder(*file)});
    }
    if (!leaving.empty() || !returning.empty()) require_no_later_save();
    // Without its mark the repair is an unfinished one, which either command can complete.
    session_.disk.remove(repair_.done_mark());
    session_.disk.make_folder(repair_.new_files());
    session_.disk.sync_folder(repair_.path);
    make(leaving);
    make(returning);
  }

 private:
  [[nodiscard]] std::string in_folder(const RecordedFile& file) const {
    return join_path(session_.store.folder(), file.name);
  }

  [[nodiscard]] static bool names(const std::vector<RecordedFile>& files, const std::string& name) {
    return std::any_of(files.begin(), files.end(), [&](const RecordedFile& file) { return file.name == name; });
  }

  [[nodiscard]] bool is_original_in_place(const std::string& name) const {
    return !repair_.is_done() && names(journal_.removed, name) && !is_there(repair_.original(name));
  }

  // Old weights that return beside newly saved ones could hide them.
  void require_no_later_save() const {
    for (const std::string& name : list_folder(session_.store.folder())) {
      if (parse_weight_name(name) && !contains(journal_.entries, name) && !names(journal_.written, name))
        conflict(name);
    }
    for (const RecordedFile& file : journal_.untouched) {
      // In a copy of the folder every file has another time, so there only the size tells.
      const FileStatus status = status_of(in_folder(file));
      const bool is_rewritten = status.size != file.size || (!file.looks_like(status) && !is_copy_of_folder());
      if (parse_weight_name(file.name) && status.exists() && is_rewritten) conflict(file.name);
    }
  }

  [[nodiscard]] bool is_copy_of_folder() const {
    return std::any_of(journal_.removed.begin(), journal_.removed.end(), [&](const RecordedFile& file) {
      const FileStatus kept = link_status_of(repair_.original(file.name));
      return kept.exists() && !file.looks_like(kept);
    });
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

  // All of one phase is on the disk before the next begins, so a power cut cannot reorder them.
  void make(const std::vector<Move>& moves) {
    for (const Move& move : moves) session_.disk.move(move.from, move.to);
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
        session_.store.folder(), name, repair_.originals(), shell_quote(session_.store.folder()));
  }

  Session& session_;
  const RepairFolder& repair_;
  const Journal& journal_;
  std::set<std::string> folders_;
};

}  // namespace

void move_forward(Session& session, const RepairFolder& repair, const Journal& journal) {
  Mover(session, repair, journal).forward();
}
void move_back(Session& session, const RepairFolder& repair, const Journal& journal) {
  Mover(session, repair, journal).back();
}

}  // namespace ckpt_doctor
