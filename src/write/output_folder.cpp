#include "write/output_folder.hpp"

#include <set>

#include "base/interrupts.hpp"
#include "source/local_disk.hpp"
#include "write/checks.hpp"
#include "write/writer.hpp"

namespace ckpt_doctor {
namespace {

constexpr std::string_view partial_folder = ".ckpt-doctor-partial";

// Loaders start from these files, so they come last.
bool starts_a_load(const std::string& name) {
  return is_one_of(name, {config_name(), config_name(Library::peft), pipeline_index_name, module_list_name});
}

void make_folders(Disk& disk, const std::string& path, const std::optional<Access>& access) {
  if (status_of(path).type == FileType::folder) return;
  make_folders(disk, parent_of(path), access ? std::optional(Access{access->owner, access->group}) : access);
  disk.make_folder_with(path, access);
  disk.sync_folder(parent_of(path));
}

void write_into(Disk& disk, Plan& plan, const OutputFolder& output, const std::string& partial) {
  require_space(disk, output.path, plan.size());
  std::set<std::string> folders{partial};
  for (Output& file : plan.outputs) {
    folders.insert(parent_of(join_path(partial, file.name)));
    if (!file.access || !output.access) continue;
    file.access->owner = output.access->owner;
    if (file.access->mode) *file.access->mode |= 0200U;  // the source may be read-only, and the result should not be
  }
  for (const std::string& folder : folders) {
    const std::string source = join_path(plan.folder, relative_path(partial, folder).value_or(""));
    auto access = status_of(source).type == FileType::folder ? access_of(source) : output.access;
    if (access && output.access) access->owner = output.access->owner;
    make_folders(disk, folder, access);
  }
  write_outputs(disk, plan, [&](const std::string& name) { return join_path(partial, name); });
  for (Shared<Folder>& source : plan.sources) {
    // The output folder may stand beside a file that was named, and is no sign of a save.
    const std::string below = relative_path(resolved_path(source->path), resolved_path(output.path)).value_or("");
    if (!below.empty()) source.edit().entries.push_back(top_of(below));
  }
  check_again(plan, local_disk(), partial);
  for (const std::string& folder : folders) disk.sync_folder(folder);
}

void publish_by_copying(Disk& disk, const Plan& plan, const OutputFolder& output, const std::string& top) {
  const std::string partial = join_path(output.path, partial_folder);
  Plan copies;
  std::set<std::string> folders;
  for (const Output& file : plan.outputs) {
    if (!relative_path(top, file.name)) continue;
    copies.outputs.push_back(copy_of(file.name, local_disk().open(join_path(partial, file.name))));
    folders.insert(parent_of(join_path(output.path, file.name)));
  }
  for (const std::string& folder : folders) make_folders(disk, folder, output.access);
  write_outputs(disk, copies, [&](const std::string& name) { return join_path(output.path, name); });
  for (const std::string& folder : folders) disk.sync_folder(folder);
  copies = {};
  disk.remove_tree(join_path(partial, top));
}

}  // namespace

OutputFolder output_folder_at(const std::string& path, const std::string& root, const std::string& owned) {
  const bool is_from_folder = status_of(root).type == FileType::folder;
  std::optional<Access> access = access_of(resolved_path(owned));
  if (access && !is_from_folder) access = {access->owner, access->group};
  if (link_status_of(path).exists()) {
    Strings entries = status_of(path).type == FileType::folder ? list_folder(path) : Strings{path};
    std::erase(entries, partial_folder);
    if (!entries.empty()) fail("--output {} exists and is not an empty folder; nothing is overwritten", path);
  }
  if (is_from_folder && relative_path(resolved_path(root), resolved_path(path)))
    fail("--output {} lies inside {}, which must be left alone", path, root);
  return {path, access};
}

void publish(Disk& disk, Plan plan, const OutputFolder& output) {
  const DeferredInterrupts interrupts;
  const bool existed = status_of(output.path).exists();
  const std::string partial = join_path(output.path, partial_folder);
  Descriptor lock;
  bool is_anothers = false;
  Strings published;
  try {
    make_folders(disk, output.path, output.access);
    const Disk::Locking locking = disk.lock(output.path, lock);
    // Where no lock holds, making the folder is the lock. Under one, a folder that is there was left by a killed run.
    if (locking == Disk::Locking::held) disk.remove_tree(partial);
    is_anothers = locking == Disk::Locking::busy || !disk.make_folder_with(partial, output.access);
    if (locking == Disk::Locking::busy) fail("another ckpt-doctor is writing {}", output.path);
    if (is_anothers) fail("another ckpt-doctor is writing {}. If it has stopped, delete {}", output.path, partial);
    if (list_folder(output.path).size() > 1) fail("{} was filled in the meantime; nothing is overwritten", output.path);
    disk.sync_folder(output.path);
    write_into(disk, plan, output, partial);

    std::set<std::string> tops;
    for (const Output& file : plan.outputs) tops.insert(top_of(file.name));
    Strings names(tops.begin(), tops.end());
    std::stable_partition(names.begin(), names.end(), [](const std::string& name) { return !starts_a_load(name); });
    for (const std::string& name : names) {
      const std::string path = join_path(output.path, name);
      if (link_status_of(path).exists()) fail("{} has appeared in the meantime; nothing is overwritten", path);
      if (starts_a_load(name)) {
        disk.sync_folder(partial);
        disk.sync_folder(output.path);
      }
      try {
        disk.move(join_path(partial, name), path);
        published.push_back(path);
      } catch (const CannotMove&) {
        published.push_back(path);
        publish_by_copying(disk, plan, output, name);
      }
    }
    disk.sync_folder(partial);
    disk.remove(partial);
    disk.sync_folder(output.path);
  } catch (const std::exception&) {
    if (is_anothers) throw;
    try_to([&] {
      for (auto path = published.rbegin(); path != published.rend(); ++path) disk.remove_tree(*path);
      disk.remove_tree(partial);
      if (!existed) disk.remove(output.path);
    });
    throw;
  }
}

}  // namespace ckpt_doctor
