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
  for (const WeightSet& set : checkpoint.sets) {
    for (const WeightFile& file : set.files) {
      if (has(file.name, "/")) claimed.insert(file.name.substr(0, file.name.find('/')));
    }
  }
  return claimed;
}

// How many checkpoints like this one fit in memory together.
std::size_t lanes_for(const Checkpoint& checkpoint) {
  constexpr std::size_t most_lanes = 25;
  constexpr std::size_t most_pieces = 40'000;
  std::size_t pieces = 1;
  for (const WeightSet& set : checkpoint.sets) {
    for (const Tensor* tensor : set.tensors()) pieces += tensor->pieces.size();
  }
  for (const WeightSet& set : checkpoint.gguf_sets) pieces += set.files.size() * most_pieces / 8;  // for its tokens
  return std::clamp<std::size_t>(most_pieces / pieces, 1, most_lanes);
}

class Walker {
 public:
  struct FoundFolder {
    std::string path;
    std::string resolved;  // empty when it is not known
    Placement placement = Placement::named;
    std::uint64_t depth = 0;
    bool is_behind_link = false;
  };
  using Steps = std::vector<Discovery::Step>;

  Walker(const Source& source, const Discovery& discovery) : source_(source), discovery_(discovery) {}

  void walk(const FoundFolder& folder, Steps& steps) {
    Listing listing;
    const auto failure = defect_while([&] {
      limits::folder_depth.enforce(folder.depth);
      listing = listing_of(source_, folder.path);
    });
    if (failure) return take_unreadable(folder, *failure, steps);
    if (folder.depth > 0 && is_virtual_environment(names_of(*listing))) return;

    std::set<std::string> claimed;
    Strings components;
    const auto staged = source_.staged_facts(folder.path);
    if (std::ranges::any_of(*listing, suggests_checkpoint, &FolderEntry::name) ||
        (staged && !(staged->removed_weights.empty() && staged->outside_lfs.empty()))) {
      Checkpoint checkpoint =
          scan_checkpoint(source_, folder.path, "", {listing, folder.resolved, discovery_.tokenizers});
      claimed = claimed_entries(checkpoint);
      components = checkpoint.folder->components;
      if (is_checkpoint(checkpoint) || (staged && !staged->outside_lfs.empty())) {
        // The first that lies below the top is taken to be like its siblings.
        if (discovery_.is_concurrent && folder.depth > 0 && !has_sample_.exchange(true))
          spare_lanes_ = lanes_for(checkpoint) - 1;
        take(std::move(checkpoint), folder.placement, steps);
      }
    }
    std::vector<const FolderEntry*> below;
    for (const FolderEntry& entry : *listing) {
      if (entry.type != FileType::regular && !contains(name_tables().skipped_folders, entry.name) &&
          !claimed.contains(entry.name))
        below.push_back(&entry);
    }
    visit_all(below.size(), steps,
              [&](std::size_t i, Steps& own) { visit(folder, *below[i], contains(components, below[i]->name), own); });
  }

 private:
  // One by one while no lane is spare, and the rest side by side.
  void visit_all(std::size_t count, Steps& steps, const std::function<void(std::size_t, Steps&)>& visit_one) {
    std::size_t first = 0;
    std::size_t lanes = 0;
    while (first < count && (count - first < 2 || (lanes = spare_lanes_.exchange(0)) == 0)) visit_one(first++, steps);
    if (first == count) return;
    std::vector<Steps> found(count - first);
    std::atomic<std::size_t> next = 0;
    parallel_for(Work::waiting, std::min(lanes + 1, found.size()), [&](std::size_t /*lane*/) {
      for (std::size_t i = next++; i < found.size(); i = next++) {
        try {
          visit_one(first + i, found[i]);
        } catch (const Error&) {
          found[i].emplace_back([failure = std::current_exception()] { std::rethrow_exception(failure); });
          next = found.size();
        }
      }
    });
    spare_lanes_ += lanes;
    for (Steps& own : found) std::ranges::move(own, std::back_inserter(steps));
  }

  void visit(const FoundFolder& parent, const FolderEntry& entry, bool is_component, Steps& steps) {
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
    if (failure) return take_unreadable(folder, *failure, steps);
    if (leads_to_folder) {
      folder.resolved.clear();
      folder.is_behind_link = true;
      if (folder.placement == Placement::named) folder.placement = Placement::linked;
    }
    walk(folder, steps);
  }

  void take(Checkpoint checkpoint, Placement placement, Steps& steps) {
    Discovery::Step step = discovery_.examine(std::move(checkpoint), placement);
    discovery_.is_concurrent ? steps.push_back(std::move(step)) : step();
  }

  void take_unreadable(const FoundFolder& folder, const Defect& defect, Steps& steps) {
    Folder unlisted{
        .path = folder.path, .resolved_path = source_.resolved(folder.path), .listing_error = defect.message};
    take({Shared(std::move(unlisted))}, folder.placement, steps);
  }

  const Source& source_;
  const Discovery& discovery_;
  std::atomic<bool> has_sample_ = false;
  std::atomic<std::size_t> spare_lanes_ = 0;
};

void walk_below(const Source& source, const std::string& path, const Discovery& discovery) {
  Walker::Steps steps;
  try {
    Walker(source, discovery).walk({path, source.resolved(path)}, steps);
  } catch (const Error&) {
    // What was found until then is still recorded.
    steps.emplace_back([failure = std::current_exception()] { std::rethrow_exception(failure); });
  }
  for (const Discovery::Step& step : steps) step();
}

}  // namespace

void discover(const Source& source, const std::string& path, const Discovery& discovery) {
  if (source.status(path).type == FileType::folder) return walk_below(source, path, discovery);
  const std::string name(base_name(path));
  const bool is_part_of_folder = parse_weight_name(name) || name.ends_with(".json") || name.ends_with(".distcp") ||
                                 name.ends_with("_states.pt") || is_one_of(name, {"latest", ".metadata"});
  Checkpoint checkpoint =
      scan_checkpoint(source, parent_of(path), is_part_of_folder ? "" : name, {.tokenizers = discovery.tokenizers});
  if (is_checkpoint(checkpoint)) discovery.examine(std::move(checkpoint), Placement::named)();
}

}  // namespace ckpt_doctor
