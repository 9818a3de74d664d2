#include "scan/discover.hpp"

#include <set>

#include "base/limits.hpp"
#include "loaders/name_tables.hpp"
#include "model/file_names.hpp"
#include "scan/scan.hpp"

namespace ckpt_doctor {
namespace {

// What the scan has already read, or reported, as part of this checkpoint: files, and subfolders of ranks or shards.
std::set<std::string> claimed_entries(const Checkpoint& checkpoint) {
  std::set<std::string> claimed(checkpoint.training.names.begin(), checkpoint.training.names.end());
  for (const auto& [name, status] : checkpoint.listing) {
    if (status.type != FileType::folder) claimed.insert(name);
  }
  for (const auto& [name, defect] : checkpoint.other_defects) claimed.insert(name);
  for (const WeightSet& set : checkpoint.sets) {
    for (const WeightFile& file : set.files) {
      if (has(file.name, "/")) claimed.insert(file.name.substr(0, file.name.find('/')));
    }
  }
  return claimed;
}

class Walker {
 public:
  Walker(const Source& source, const Discovery& discovery) : source_(source), discovery_(discovery) {}

  void walk(const std::string& folder, Placement placement, std::uint64_t depth) {
    Strings entries;
    const auto failure = defect_while([&] {
      limits::folder_depth.enforce(depth);
      entries = source_.list(folder);
    });
    if (failure) return take_unreadable(folder, *failure, placement);
    if (depth > 0 && is_virtual_environment(entries)) return;

    std::set<std::string> claimed;
    Strings components;
    const auto staged = source_.staged_facts(folder);
    if (std::any_of(entries.begin(), entries.end(), suggests_checkpoint) ||
        (staged && !staged->removed_weights.empty())) {
      Checkpoint checkpoint = scan_checkpoint(source_, folder);
      claimed = claimed_entries(checkpoint);
      components = checkpoint.components;
      if (is_checkpoint(checkpoint)) discovery_.take(std::move(checkpoint), placement);
    }
    for (const std::string& name : entries) {
      if (contains(name_tables().skipped_folders, name) || claimed.contains(name)) continue;
      const bool is_component = contains(components, name);
      visit(path_below(folder, name), is_component, is_component ? placement : Placement::nested, depth + 1);
    }
  }

 private:
  void visit(const std::string& path, bool is_component, Placement placement, std::uint64_t depth) {
    FileType type = FileType::absent;
    bool leads_to_folder = false;
    const auto failure = defect_while([&] {
      type = known_link_status(source_, path).type;
      // Following one link only rules out a loop.
      leads_to_folder = type == FileType::link && is_component && !is_behind_link_ &&
                        known_status(source_, path).type == FileType::folder;
    });
    if ((!failure && type != FileType::folder && !leads_to_folder) || discovery_.is_excluded(path)) return;
    if (failure) return take_unreadable(path, *failure, placement);
    if (!leads_to_folder) return walk(path, placement, depth);
    is_behind_link_ = true;
    walk(path, placement == Placement::named ? Placement::linked : placement, depth);
    is_behind_link_ = false;
  }

  void take_unreadable(const std::string& folder, const Defect& defect, Placement placement) {
    Checkpoint unlisted;
    unlisted.folder = folder;
    unlisted.listing_error = defect.message;
    discovery_.take(std::move(unlisted), placement);
  }

  const Source& source_;
  const Discovery& discovery_;
  bool is_behind_link_ = false;
};

}  // namespace

void discover(const Source& source, const std::string& path, const Discovery& discovery) {
  if (source.status(path).type == FileType::folder) return Walker(source, discovery).walk(path, Placement::named, 0);
  const std::string name(base_name(path));
  const bool is_part_of_folder = parse_weight_name(name) || name.ends_with(".json") || name.ends_with(".distcp") ||
                                 name.ends_with("_states.pt") || is_one_of(name, {"latest", ".metadata"});
  Checkpoint checkpoint = scan_checkpoint(source, parent_of(path), is_part_of_folder ? "" : name);
  if (is_checkpoint(checkpoint)) discovery.take(std::move(checkpoint), Placement::named);
}

}  // namespace ckpt_doctor
