#pragma once

#include <gtest/gtest.h>

#include <map>
#include <string>

#include "faults/repair/watched_disk.hpp"
#include "support/workspace.hpp"

namespace ckpt_doctor::testing {

using Files = std::map<std::string, std::string>;

inline constexpr std::int64_t long_ago_ns = 1'500'000'000'000'000'000;

// A copy of a fixture to repair. The folder and its files were last modified long ago.
class RepairCase {
 public:
  explicit RepairCase(const std::string& fixture = "pickle/sharded", Strings flags = {});

  Workspace workspace;
  std::string folder;
  Files original;
  WatchedDisk disk;  // for the commands that are given no other

  [[nodiscard]] std::string path(const std::string& name) const { return join_path(folder, name); }
  [[nodiscard]] std::string in_backup(const std::string& name) const;
  [[nodiscard]] Files files() const { return snapshot(folder); }
  [[nodiscard]] bool has_backups() const { return link_status_of(path(".cache")).exists(); }
  [[nodiscard]] std::int64_t modified_ns() const { return status_of(folder).modified_ns; }

  // Takes the folder as it is now for the original.
  void start_here();

  // Gives config.json a byte order mark, so that the repair must write it too.
  void damage_config();

  // Repairs "files/metadata-absent" in two steps, and returns the files as they were in between.
  Files repair_twice();

  // Makes the model one tensor of several mebibytes, in a file whose header needs repair.
  void enlarge();

  Result fix(Disk& target, const Strings& more = {}) const;
  Result fix() { return fix(disk); }
  Result undo(Disk& target) const { return run_tool(target, {"undo", folder}); }
  Result undo() { return undo(disk); }
  Result clean(Disk& target) const { return run_tool(target, {"clean", folder, "--yes", "--jobs", "1"}); }
  Result clean() { return clean(disk); }
  [[nodiscard]] Result check() const { return run_tool({"check", folder}); }

  // Leaves the folder as a kill would, just before the first such step of the repair.
  void kill_fix_at(Action action, const std::string& part) const;

 private:
  Strings flags_;
};

// The files and the time of the folder are as at the start, and there is no backup folder.
void expect_untouched(const RepairCase& subject);

void set_mode(const std::string& path, unsigned mode);

// Sets the time of a path and of all below it.
void backdate(const std::string& path);

// Whether a command had this status and printed these words.
::testing::AssertionResult ended(const Result& result, int status, std::string_view words = "");

// Names the files that differ, without printing their bytes.
::testing::AssertionResult same(const Files& found, const Files& wanted);

// The files that transformers would read from a folder; none when it would fail.
Files loaded_from(const Files& files);

}  // namespace ckpt_doctor::testing
