#pragma once

#include <random>
#include <set>
#include <vector>

#include "faults/repair/image.hpp"
#include "faults/repair/watched_disk.hpp"

namespace ckpt_doctor::testing {

// Follows a command's changes below a folder, and works out what a kill or a power cut after each could leave.
//
// A kill keeps every change. A power cut may drop the bytes of a file that is not synced, and any subset of the
// changes to folders. Such a change is atomic, and certain only once every folder that it touches is synced.
class CrashRecorder {
 public:
  CrashRecorder(WatchedDisk& disk, std::string folder);

  // Each possible state once, by its outline.
  [[nodiscard]] const std::map<std::string, Image>& states() const { return states_; }

  // What is left if the power fails now and takes all that it may.
  [[nodiscard]] Image certain_state() const;

 private:
  using Node = std::size_t;
  using Names = std::map<std::pair<Node, std::string>, Node>;  // by folder and name

  struct Change {
    std::optional<Names::key_type> removed;
    std::optional<Names::key_type> added;
    Node node = 0;
    std::set<Node> unsynced_folders{};
  };

  void record(const Step& step);
  void add_change(Change change);
  Node add_node(ImageEntry entry);
  [[nodiscard]] Names::key_type place_of(const std::string& path) const;
  [[nodiscard]] Node node_of(const std::string& path) const;
  [[nodiscard]] Image state(const std::function<bool()>& survives) const;
  static void apply(const Change& change, Names& names);

  std::string folder_;
  std::vector<ImageEntry> nodes_;
  std::set<Node> unsynced_files_;
  Names names_;
  std::vector<Change> changes_;
  std::map<std::string, Image> states_;
  std::mt19937 random_{1};
};

}  // namespace ckpt_doctor::testing
