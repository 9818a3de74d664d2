#include "write/checks.hpp"

#include <set>

#include "base/reading.hpp"
#include "base/wording.hpp"
#include "scan/scan.hpp"
#include "source/local_disk.hpp"
#include "write/journal.hpp"

namespace ckpt_doctor {
namespace {

// The names that are in only one of two listings, leaving out the backup folder's own folder.
Strings changed_entries(const Strings& before, const Strings& after) {
  const std::set<std::string> one(before.begin(), before.end());
  const std::set<std::string> other(after.begin(), after.end());
  Strings changed;
  std::set_symmetric_difference(one.begin(), one.end(), other.begin(), other.end(), std::back_inserter(changed));
  std::erase(changed, top_of(backup_path));
  return changed;
}

}  // namespace

void require_space(Disk& disk, const std::string& folder, std::uint64_t size) {
  const auto free = disk.free_space(folder);
  if (free && *free < size) {
    fail("{}: the repair needs {} and only {} is free; make room, or use --output on another disk", folder,
         human_size(size), human_size(*free));
  }
}

void require_unchanged(const Plan& plan) {
  for (const Shared<Folder>& source : plan.sources) {
    Strings changed = changed_entries(source->entries, list_folder(source->path));
    for (const auto& [name, status] : source->listing) {
      if (status_of(join_path(source->path, name)) != status && !contains(changed, name)) changed.push_back(name);
    }
    if (!changed.empty())
      fail("{}: {} changed during the repair; is a save in progress? Nothing was changed", source->path,
           listing(changed));
  }
}

void require_movable(const Plan& plan) {
  Strings names = plan.changes().written;
  names.insert(names.end(), plan.removed.begin(), plan.removed.end());
  for (const std::string& name : names) {
    if (!is_movable_name(name) || !obstacle_above(local_disk(), plan.folder, name).empty()) {
      fail("{}: {} is hidden, behind a link or outside the folder, so it is not moved; use --output DIR", plan.folder,
           name);
    }
  }
  for (const auto& [name, status] : plan.sources.at(0)->listing) {
    if (contains(plan.removed, name) || link_status_of(join_path(plan.folder, name)).type != FileType::link) continue;
    for (const std::string& removed : plan.removed) {
      if (status.is_same_file(link_status_of(join_path(plan.folder, removed))))
        fail("{}: {} is a link to {}, which the repair would move; use --output DIR", plan.folder, name, removed);
    }
  }
}

void check_again(const Plan& plan, const Source& result, const std::string& folder) {
  require_unchanged(plan);
  for (const Prediction& prediction : plan.predictions)
    require_match(prediction, scan_checkpoint(result, join_path(folder, prediction.place), prediction.lone_file));
}

}  // namespace ckpt_doctor
