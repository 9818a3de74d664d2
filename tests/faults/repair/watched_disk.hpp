#pragma once

#include <functional>
#include <string>

#include "write/disk.hpp"

namespace ckpt_doctor::testing {

enum class Action { create, write, copy, sync_file, make_folder, rename, link, remove, sync_folder, set_modified };

struct Step {
  Action action;
  std::string path;
  std::string target{};  // of a rename or a link
};

// What a file system can do.
struct Abilities {
  bool has_exclusive_rename = true;
  bool has_hard_links = true;
  std::optional<Disk::Locking> locking{};  // what every attempt to lock answers, without locking
  std::optional<std::uint64_t> free_space{};
};

// The real disk, showing each change to a test, which may make it fail by throwing. It never waits for a sync.
class WatchedDisk : public Disk {
 public:
  explicit WatchedDisk(Abilities abilities = {}) : abilities_(abilities) {}

  std::function<void(const Step&)> before = [](const Step& /*step*/) {};
  std::function<void(const Step&)> after = [](const Step& /*step*/) {};

  // Runs `event` once, before the first such step on a path that contains `part`.
  void at(Action action, std::string part, std::function<void()> event);

  std::unique_ptr<OutputFile> create(const std::string& path, const std::optional<Access>& access) override;
  bool make_folder(const std::string& path) override;
  void move(const std::string& from, const std::string& to) override;
  void remove(const std::string& path) override;
  void sync_folder(const std::string& path) override;
  void set_modified(const std::string& path, std::int64_t modified_ns) override;
  std::optional<std::uint64_t> free_space(const std::string& path) override;
  Locking lock(const std::string& folder, Descriptor& holder) override;

 protected:
  bool rename_without_replacing(const std::string& from, const std::string& to) override;
  bool hard_link(const std::string& from, const std::string& to) override;

 private:
  class WatchedFile;

  void perform(const Step& step, const std::function<void()>& change) const;

  Abilities abilities_;
};

}  // namespace ckpt_doctor::testing
