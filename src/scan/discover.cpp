#include "scan/discover.hpp"

#include <atomic>
#include <set>

#include "analysis/loaders/name_tables.hpp"
#include "base/executor.hpp"
#include "base/limits.hpp"
#include "model/file_names.hpp"
#include "scan/scan.hpp"

namespace ckpt_doctor {
namespace {

// What the scan has already read, or reported, as part of this checkpoint: files, and subfolders of ranks or shards.
std::set<std::string> claimed_entries(const Checkpoint& checkpoint) {
  std::set<std::string> claimed(checkpoint.folder->training.names.begin(), checkpoint.folder->training.names.end());
  for (const auto& [name, status] : checkpoint.folder->listing) {
    if (status.type != FileType::folder) claimed.insert(name);
  }
  for (const auto& [name, defect] : checkpoint.folder->other_defects) claimed.insert(name);
  // With weights, verl's folder of settings is a checkpoint of its own.
  if (const auto& companion = checkpoint.folder->companion;
      companion &&
      std::none_of(companion->folder->entries.begin(), companion->folder->entries.end(), parse_weight_name))
    claimed.insert("huggingface");
  for (const WeightSet& set : checkpoint.sets) {
    for (const WeightFile& file : set.files) {
      if (has(file.name, "/")) claimed.insert(top_of(file.name));
    }
  }
  return claimed;
}

// How many checkpoints like this one fit in memory together.
std::size_t how_many_fit(const Checkpoint& checkpoint) {
  std::size_t pieces = 1;
  for (const WeightSet& set : checkpoint.sets) {
    for (const Tensor* tensor : set.tensors()) pieces += tensor->pieces().size();
  }
  for (const WeightSet& set : checkpoint.self_contained)
    pieces += set.files.size() * Budget::most_pieces / 8;  // for its tokens
  return std::clamp<std::size_t>(Budget::most_pieces / pieces, 1, Budget::most_checkpoints);
}

// What was found at and below one folder.
struct FoundTree {
  Discovery::Step step;
  std::vector<FoundTree> below;
  bool is_complete = false;
  bool is_empty = false;     // a folder that was read, with no checkpoint at or below it
  bool is_trainers = false;  // a checkpoint with Trainer's state

  // Runs the steps in order, up to where the walk failed. Returns whether it got to the end.
  bool record() const {
    if (step) step();
    return std::ranges::all_of(below, &FoundTree::record) && is_complete;
  }
};

class Walker {
 public:
  struct FoundFolder {
    std::string path;
    std::string resolved;  // empty when it is not known
    Placement placement = Placement::named;
    std::uint64_t depth = 0;
    bool is_behind_link = false;
  };

  Walker(const Source& source, const Discovery& discovery) : source_(source), discovery_(discovery) {}

  void walk(const FoundFolder& folder, FoundTree& found) {
    Listing listing;
    const auto failure = defect_while([&] {
      limits::folder_depth.enforce(folder.depth);
      listing = listing_of(source_, folder.path);
    });
    if (failure) return take_unreadable(folder, *failure, found);
    if (folder.depth > 0 && is_virtual_environment(names_of(*listing))) return;

    found.is_empty = true;
    std::set<std::string> claimed;
    Strings components;
    const auto staged = source_.staged_facts(folder.path);
    if (std::ranges::any_of(*listing, suggests_checkpoint, &FolderEntry::name) ||
        (staged && !(staged->removed_weights.empty() && staged->outside_lfs.empty()))) {
      Checkpoint checkpoint =
          scan_checkpoint(source_, folder.path, "", {listing, folder.resolved, discovery_.tokenizers});
      claimed = claimed_entries(checkpoint);
      components = checkpoint.folder->components;
      found.is_trainers = checkpoint.folder->training.log.has_value();
      if (is_checkpoint(checkpoint) || (staged && !staged->outside_lfs.empty())) {
        // The first that lies below the top is taken to be like its siblings.
        const bool is_sample = discovery_.is_concurrent && folder.depth > 0 && !has_sample_.exchange(true);
        const std::size_t at_once = is_sample ? how_many_fit(checkpoint) : 1;
        found.is_empty = false;
        take(std::move(checkpoint), folder.placement, found);
        spare_threads_.add(at_once - 1);
      }
    }
    std::vector<const FolderEntry*> below;
    for (const FolderEntry& entry : *listing) {
      if (entry.type != FileType::regular && !contains(name_tables().skipped_folders, entry.name) &&
          !claimed.contains(entry.name))
        below.push_back(&entry);
    }
    found.below.resize(below.size());
    const auto visit_one = [&](std::size_t i) {
      visit(folder, *below[i], contains(components, below[i]->name), found.below[i]);
      found.below[i].is_complete = true;
    };
    parallel_for(Work::waiting, below.size(), visit_one, &spare_threads_);
    found.is_empty = found.is_empty && std::ranges::all_of(found.below, &FoundTree::is_empty);
    if (!staged) take_unwritten_step(folder, below, found);
  }

 private:
  // A save that is killed at its start leaves such a folder, and Trainer would resume from it.
  void take_unwritten_step(const FoundFolder& run, const std::vector<const FolderEntry*>& entries, FoundTree& found) {
    std::optional<std::size_t> last;
    bool is_run = false;
    for (std::size_t i = 0; i < entries.size(); ++i) {
      if (!matches_glob("checkpoint-#", entries[i]->name)) continue;
      is_run = is_run || found.below[i].is_trainers;
      if (!last || natural_less(entries[*last]->name, entries[i]->name)) last = i;
    }
    if (!last || !is_run || !found.below[*last].is_empty) return;
    const std::string path = path_below(run.path, entries[*last]->name);
    Folder step{.path = path, .resolved_path = source_.resolved(path), .is_unwritten_step = true};
    take({Shared(std::move(step))}, Placement::nested, found.below[*last]);
  }

  void visit(const FoundFolder& parent, const FolderEntry& entry, bool is_component, FoundTree& found) {
    FoundFolder folder{path_below(parent.path, entry.name),
                       parent.resolved.empty() ? "" : join_path(parent.resolved, entry.name),
                       is_component ? parent.placement : Placement::nested, parent.depth + 1, parent.is_behind_link};
    FileType type = FileType::absent;
    bool leads_to_folder = false;
    const auto failure = defect_while([&] {
      type = entry.type ? *entry.type : known_link_status(source_, folder.path).type;
      // Following one link only rules out a loop.
      leads_to_folder = type == FileType::link && is_component && !folder.is_behind_link &&
                        known_status(source_, folder.path).type == FileType::folder;
    });
    if ((!failure && type != FileType::folder && !leads_to_folder) || discovery_.is_excluded(folder.path)) return;
    if (failure) return take_unreadable(folder, *failure, found);
    if (leads_to_folder) {
      folder.resolved.clear();
      folder.is_behind_link = true;
      if (folder.placement == Placement::named) folder.placement = Placement::linked;
    }
    walk(folder, found);
  }

  void take(Checkpoint checkpoint, Placement placement, FoundTree& found) {
    Discovery::Step step = discovery_.examine(std::move(checkpoint), placement);
    if (!discovery_.is_concurrent) return step();
    found.step = std::move(step);
  }

  void take_unreadable(const FoundFolder& folder, const Defect& defect, FoundTree& found) {
    Folder unlisted{
        .path = folder.path, .resolved_path = source_.resolved(folder.path), .listing_error = defect.message};
    take({Shared(std::move(unlisted))}, folder.placement, found);
  }

  const Source& source_;
  const Discovery& discovery_;
  std::atomic<bool> has_sample_ = false;
  SpareThreads spare_threads_;
};

void walk_below(const Source& source, const std::string& path, const Discovery& discovery) {
  FoundTree found;
  try {
    Walker(source, discovery).walk({path, source.resolved(path)}, found);
  } catch (const Error&) {
    found.record();  // what was found until then
    throw;
  }
  found.record();
}

}  // namespace

void discover(const Source& source, const std::string& path, const Discovery& discovery) {
  if (source.status(path).type == FileType::folder) return walk_below(source, path, discovery);
  const std::string name(base_name(path));
  const bool is_part_of_folder = parse_weight_name(name) || name.ends_with(".json") || name.ends_with(".jinja") ||
                                 name.ends_with(".distcp") || name.ends_with("_states.pt") ||
                                 matches_glob("*_world_size_#_rank_#.pt", name) ||
                                 is_one_of(name, {"latest", ".metadata"});
  Checkpoint checkpoint =
      scan_checkpoint(source, parent_of(path), is_part_of_folder ? "" : name, {.tokenizers = discovery.tokenizers});
  if (is_checkpoint(checkpoint)) discovery.examine(std::move(checkpoint), Placement::named)();
}

}  // namespace ckpt_doctor
