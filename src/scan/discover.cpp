#include "ckpt_doctor/scan/discover.hpp"

#include "ckpt_doctor/io/limits.hpp"
#include "ckpt_doctor/loaders/name_tables.hpp"
#include "ckpt_doctor/model/file_names.hpp"
#include "ckpt_doctor/scan/scan.hpp"

namespace ckpt_doctor {
namespace {

// The subfolders whose files the scan has already read as part of this checkpoint: rank files, or shards.
Strings claimed_subfolders(const Checkpoint& checkpoint) {
  Strings claimed = checkpoint.training_state;
  for (const WeightSet& set : checkpoint.sets) {
    for (const WeightFile& file : set.files) {
      if (has(file.name, "/")) claimed.push_back(file.name.substr(0, file.name.find('/')));
    }
  }
  return claimed;
}

void walk(const FileTree& tree, const std::string& folder, Placement placement, std::uint64_t depth,
          const Discovery& discovery) {
  Strings entries;
  const auto failure = defect_while([&] {
    limits::folder_depth.enforce(depth);
    entries = tree.list(folder);
  });
  if (failure) {
    Checkpoint unlisted;
    unlisted.folder = folder;
    unlisted.listing_error = failure->message;
    return discovery.take(std::move(unlisted), placement);
  }
  if (depth > 0 && is_virtual_environment(entries)) return;

  Strings claimed;
  Strings components;
  const auto staged = tree.staged_facts(folder);
  if (std::any_of(entries.begin(), entries.end(), suggests_checkpoint) ||
      (staged && !staged->removed_weights.empty())) {
    Checkpoint checkpoint = scan_checkpoint(tree, folder);
    claimed = claimed_subfolders(checkpoint);
    components = checkpoint.components;
    if (is_checkpoint(checkpoint)) discovery.take(std::move(checkpoint), placement);
  }
  for (const std::string& name : entries) {
    const std::string path = path_below(folder, name);
    if (contains(name_tables().skipped_folders, name) || contains(claimed, name)) continue;
    if (tree.type_of(path) != FileType::folder || discovery.is_excluded(path)) continue;
    walk(tree, path, contains(components, name) ? placement : Placement::nested, depth + 1, discovery);
  }
}

}  // namespace

void discover(const FileTree& tree, const std::string& path, const Discovery& discovery) {
  const FileStatus status = status_of(path);
  if (status.type == FileType::folder) return walk(tree, path, Placement::named, 0, discovery);
  if (!link_status_of(path).exists()) fail("{}: {}", path, system_message(status.error));
  const std::string name(base_name(path));
  const bool is_part_of_folder = parse_weight_name(name) || name.ends_with(".json") || name.ends_with(".distcp") ||
                                 name.ends_with("_states.pt") || is_one_of(name, {"latest", ".metadata"});
  Checkpoint checkpoint = scan_checkpoint(tree, parent_of(path), is_part_of_folder ? "" : name);
  if (is_checkpoint(checkpoint)) discovery.take(std::move(checkpoint), Placement::named);
}

}  // namespace ckpt_doctor
