#include "faults/repair/subject.hpp"

#include <sys/stat.h>

#include "faults/repair/image.hpp"
#include "scan/backup_folder.hpp"
#include "support/state_dict.hpp"

namespace ckpt_doctor::testing {

RepairCase::RepairCase(const std::string& fixture, Strings flags)
    : folder(workspace.copy(fixture)), flags_(std::move(flags)) {
  start_here();
}

std::string RepairCase::in_backup(const std::string& name) const {
  return join_path(BackupFolder(local_disk(), folder).path(), name);
}

void RepairCase::start_here() {
  backdate(folder);
  original = files();
}

void RepairCase::damage_config() {
  write_whole_file(path("config.json"), "\xEF\xBB\xBF" + original.at("config.json"));
  start_here();
}

Files RepairCase::repair_twice() {
  damage_config();
  EXPECT_TRUE(ended(fix(disk, {"--ignore", "missing-format-metadata"}), 0));
  Files between = files();
  EXPECT_TRUE(ended(fix(), 0));
  return between;
}

void RepairCase::enlarge() {
  std::string values(3 << 20, '\0');
  for (std::size_t i = 0; i < values.size(); ++i) values[i] = static_cast<char>(i % 251);
  std::string header = R"({"weight":{"dtype":"U8","shape":[3145728],"data_offsets":[0,3145728]}})";
  header.resize(120, ' ');
  disk.remove_tree(folder);
  disk.make_folder(folder);
  write_whole_file(path("config.json"), R"({"model_type": "custom_large"})");
  write_whole_file(path("model.safetensors"), safetensors_with_header(header, values + "trailing"));
  start_here();
}

Result RepairCase::fix(Disk& target, const Strings& more) const {
  Strings arguments{"check", folder, "--fix", "--jobs", "1"};
  arguments.insert(arguments.end(), flags_.begin(), flags_.end());
  arguments.insert(arguments.end(), more.begin(), more.end());
  return run_tool(target, arguments);
}

void RepairCase::kill_fix_at(Action action, const std::string& part) const {
  Image image;
  WatchedDisk watched;
  watched.at(action, part, [&] { image = image_of(folder); });
  ASSERT_TRUE(ended(fix(watched), 0));
  ASSERT_FALSE(image.empty()) << "the repair has no such step";
  restore(image, folder);
}

void expect_untouched(const RepairCase& subject) {
  EXPECT_TRUE(same(subject.files(), subject.original));
  EXPECT_FALSE(subject.has_backups());
  EXPECT_EQ(subject.modified_ns(), long_ago_ns);
}

void set_mode(const std::string& path, unsigned mode) { ASSERT_EQ(::chmod(path.c_str(), mode), 0); }

void backdate(const std::string& path) {
  if (link_status_of(path).type == FileType::folder) {
    for (const std::string& name : list_folder(path)) backdate(join_path(path, name));
  }
  if (link_status_of(path).type != FileType::link) Disk().set_modified(path, long_ago_ns);
}

::testing::AssertionResult ended(const Result& result, int status, std::string_view words) {
  if (result.status == status && has(result.out + result.err, words)) return ::testing::AssertionSuccess();
  return ::testing::AssertionFailure() << "status " << result.status << "\n" << result.out << result.err;
}

::testing::AssertionResult same(const Files& found, const Files& wanted) {
  if (found == wanted) return ::testing::AssertionSuccess();
  auto failure = ::testing::AssertionFailure();
  for (const auto& [name, bytes] : wanted) {
    if (!found.contains(name) || found.at(name) != bytes) failure << name << " is absent or differs; ";
  }
  for (const auto& [name, bytes] : found) {
    if (!wanted.contains(name)) failure << name << " should not be there; ";
  }
  return failure;
}

Files loaded_from(const Files& files) {
  if (!files.contains("config.json")) return {};
  for (const std::string name :
       {"model.safetensors", "model.safetensors.index.json", "pytorch_model.bin", "pytorch_model.bin.index.json"}) {
    if (!files.contains(name)) continue;
    Files loaded{*files.find("config.json"), *files.find(name)};
    if (!name.ends_with(".json")) return loaded;
    for (const std::string_view word : split(files.at(name), '"')) {
      if (!has(word, "-of-")) continue;
      const auto shard = files.find(std::string(word));
      if (shard == files.end()) return {};
      loaded.insert(*shard);
    }
    return loaded;
  }
  return {};
}

}  // namespace ckpt_doctor::testing
