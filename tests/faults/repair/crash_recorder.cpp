#include "faults/repair/crash_recorder.hpp"

#include "support/files.hpp"

namespace ckpt_doctor::testing {
namespace {

constexpr int subsets_per_step = 2;

}  // namespace

CrashRecorder::CrashRecorder(WatchedDisk& disk, std::string folder) : folder_(std::move(folder)) {
  for (const auto& [name, entry] : image_of(folder_)) {
    const Node node = add_node(entry);
    if (!name.empty()) add_change({{}, place_of(join_path(folder_, name)), node});
  }
  for (Change& change : changes_) change.unsynced_folders.clear();
  disk.after = [this](const Step& step) {
    record(step);
    const auto keep = [&](const Image& image) { states_.try_emplace(outline(image), image); };
    keep(state([] { return true; }));
    keep(certain_state());
    for (int subset = 0; subset < subsets_per_step; ++subset) keep(state([&] { return random_() % 2 == 0; }));
  };
}

Image CrashRecorder::certain_state() const {
  return state([] { return false; });
}

void CrashRecorder::record(const Step& step) {
  switch (step.action) {
    case Action::create:
    case Action::make_folder:
      return add_change({{}, place_of(step.path), add_node({step.action == Action::make_folder})});
    case Action::write:
    case Action::copy:
      nodes_[node_of(step.path)].bytes = read_whole_file(step.path);
      unsynced_files_.insert(node_of(step.path));
      [[fallthrough]];
    case Action::set_modified:
      nodes_[node_of(step.path)].modified_ns = status_of(step.path).modified_ns;
      return;
    case Action::sync_file:
      unsynced_files_.erase(node_of(step.path));
      return;
    case Action::rename:
      return add_change({place_of(step.path), place_of(step.target), node_of(step.path)});
    case Action::link:
      return add_change({{}, place_of(step.target), node_of(step.path)});
    case Action::remove:
      return add_change({place_of(step.path), {}});
    case Action::sync_folder:
      for (Change& change : changes_) change.unsynced_folders.erase(node_of(step.path));
      return;
  }
}

CrashRecorder::Node CrashRecorder::add_node(ImageEntry entry) {
  entry.identity = nodes_.size();
  nodes_.push_back(std::move(entry));
  return nodes_.size() - 1;
}

void CrashRecorder::add_change(Change change) {
  if (change.removed) change.unsynced_folders.insert(change.removed->first);
  if (change.added) change.unsynced_folders.insert(change.added->first);
  apply(change, names_);
  changes_.push_back(std::move(change));
}

void CrashRecorder::apply(const Change& change, Names& names) {
  if (change.removed) names.erase(*change.removed);
  if (change.added) names[*change.added] = change.node;
}

CrashRecorder::Names::key_type CrashRecorder::place_of(const std::string& path) const {
  return {node_of(parent_of(path)), std::string(base_name(path))};
}

CrashRecorder::Node CrashRecorder::node_of(const std::string& path) const {
  return path == folder_ ? 0 : names_.at(place_of(path));
}

Image CrashRecorder::state(const std::function<bool()>& survives) const {
  Names names;
  for (const Change& change : changes_) {
    if (change.unsynced_folders.empty() || survives()) apply(change, names);
  }
  Image image;
  const std::function<void(const std::string&, Node)> add = [&](const std::string& name, Node node) {
    image[name] = nodes_[node];
    if (unsynced_files_.contains(node) && !survives()) image[name].bytes.clear();
    for (auto child = names.lower_bound({node, ""}); child != names.end() && child->first.first == node; ++child)
      add(join_path(name, child->first.second), child->second);
  };
  add("", 0);
  return image;
}

}  // namespace ckpt_doctor::testing
