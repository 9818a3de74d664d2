#include "ckpt_doctor/repair/output_folder.hpp"

#include <set>

#include "ckpt_doctor/io/limits.hpp"
#include "ckpt_doctor/io/signals.hpp"
#include "ckpt_doctor/loaders/name_tables.hpp"
#include "ckpt_doctor/model/file_names.hpp"
#include "ckpt_doctor/repair/preconditions.hpp"
#include "ckpt_doctor/repair/try_to.hpp"
#include "ckpt_doctor/repair/writer.hpp"
#include "ckpt_doctor/store/store.hpp"

namespace ckpt_doctor {
namespace {

constexpr std::string_view partial_folder = ".ckpt-doctor-partial";

// Loaders start from these files, so they come last.
bool starts_a_load(const std::string& name) {
  return is_one_of(name, {"config.json", "adapter_config.json", "model_index.json", "modules.json"});
}

void make_folders(Disk& disk, const std::string& path) {
  if (status_of(path).type == FileType::folder) return;
  make_folders(disk, parent_of(path));
  disk.make_folder(path);
  disk.sync_folder(parent_of(path));
}

}  // namespace

OutputFolder::OutputFolder(std::string root, std::string destination)
    : root_(std::move(root)), destination_(std::move(destination)) {
  const FileStatus status = status_of(destination_);
  if (link_status_of(destination_).exists()) {
    Strings entries = status.type == FileType::folder ? list_folder(destination_) : Strings{destination_};
    std::erase(entries, partial_folder);
    if (!entries.empty()) fail("--output {} exists and is not an empty folder; nothing is overwritten", destination_);
  }
  if (status_of(root_).type == FileType::folder &&
      with_slash(resolved_path(destination_)).starts_with(with_slash(resolved_path(root_)))) {
    fail("--output {} lies inside {}, which must be left alone", destination_, root_);
  }
}

std::string OutputFolder::relative(const std::string& folder) const {
  if (folder == root_ || status_of(root_).type != FileType::folder) return "";
  return root_ == "." ? folder : folder.substr(with_slash(root_).size());
}

void OutputFolder::add(Plan plan, const Strings& training_state) {
  const std::string place = relative(plan.folder);
  for (const std::string& name : plan.removed) left_out_.push_back(join_path(place, name));
  for (const std::string& name : training_state) left_out_.push_back(join_path(place, name));
  for (Output& output : plan.outputs) {
    if (!stays_inside(output.name)) fail("{}: {} lies outside the folder", plan.folder, output.name);
    output.name = join_path(place, output.name);
    left_out_.push_back(output.name);
    plan_.outputs.push_back(std::move(output));
  }
  plan_.sources_with_crc.insert(plan_.sources_with_crc.end(), plan.sources_with_crc.begin(),
                                plan.sources_with_crc.end());
  plan.outputs.clear();
  sources_.push_back(std::move(plan));
}

void OutputFolder::leave_out(const std::string& folder) { left_out_.push_back(relative(folder)); }

void OutputFolder::add_untouched_files() {
  if (status_of(root_).type == FileType::folder) {
    add_untouched("", 0);
    add_files_behind_links();
    return;
  }
  // A file that was named may be one of several that make up the model, in a folder that holds much else.
  for (const Plan& source : sources_) {
    for (const auto& [name, status] : source.listing) {
      const bool is_part = name.ends_with(".json") || parse_weight_name(base_name(name));
      if (is_part && status.type == FileType::regular && !contains(left_out_, name))
        plan_.outputs.push_back(copy_of(name, File::open(join_path(source.folder, name))));
    }
  }
  if (plan_.outputs.empty()) plan_.outputs.push_back(copy_of(std::string(base_name(root_)), File::open(root_)));
}

void OutputFolder::add_untouched(const std::string& subfolder, std::uint64_t depth) {
  const Strings entries = list_folder(join_path(root_, subfolder));
  if (depth > limits::folder_depth.most || (depth > 0 && is_virtual_environment(entries))) return;
  for (const std::string& entry : entries) {
    const std::string name = join_path(subfolder, entry);
    const std::string path = join_path(root_, name);
    if (contains(left_out_, name) || contains(name_tables().skipped_folders, entry)) continue;
    if (link_status_of(path).type == FileType::folder) add_untouched(name, depth + 1);
    if (status_of(path).type == FileType::regular) plan_.outputs.push_back(copy_of(name, File::open(path)));
  }
}

// Shards that an index names behind a linked folder are part of the model too.
void OutputFolder::add_files_behind_links() {
  for (const Plan& source : sources_) {
    for (const auto& [file, status] : source.listing) {
      const std::string name = join_path(relative(source.folder), file);
      if (status.type == FileType::regular && !contains(left_out_, name) && !obstacle_above(root_, name).empty()) {
        plan_.outputs.push_back(copy_of(name, File::open(join_path(root_, name))));
      }
    }
  }
}

void OutputFolder::write(Disk& disk) {
  const DeferredInterrupts interrupts;
  const bool existed = status_of(destination_).exists();
  const std::string partial = join_path(destination_, partial_folder);
  Descriptor lock;
  bool is_busy = false;
  Strings published;
  try {
    make_folders(disk, destination_);
    is_busy = disk.lock(destination_, lock) == Disk::Locking::busy;
    if (is_busy) fail("another ckpt-doctor is writing {}", destination_);
    write_into(disk, partial);
    Strings names = list_folder(partial);
    std::stable_partition(names.begin(), names.end(), [](const std::string& name) { return !starts_a_load(name); });
    for (const std::string& name : names) {
      const std::string path = join_path(destination_, name);
      if (link_status_of(path).exists()) fail("{} has appeared in the meantime; nothing is overwritten", path);
      if (starts_a_load(name)) {
        disk.sync_folder(partial);
        disk.sync_folder(destination_);
      }
      disk.move(join_path(partial, name), path);
      published.push_back(path);
    }
    disk.sync_folder(partial);
    disk.remove(partial);
    disk.sync_folder(destination_);
  } catch (const std::exception&) {
    if (is_busy) throw;
    try_to([&] {
      for (auto path = published.rbegin(); path != published.rend(); ++path) disk.remove_tree(*path);
      disk.remove_tree(partial);
      if (!existed) disk.remove(destination_);
    });
    throw;
  }
}

void OutputFolder::write_into(Disk& disk, const std::string& partial) {
  disk.remove_tree(partial);
  require_space(disk, destination_, size());
  std::set<std::string> folders{partial};
  for (Output& output : plan_.outputs) {
    folders.insert(parent_of(join_path(partial, output.name)));
    if (output.mode) *output.mode |= 0200U;  // the source may be read-only, and the result should not be
  }
  for (const std::string& folder : folders) make_folders(disk, folder);
  write_outputs(disk, plan_, [&](const std::string& name) { return join_path(partial, name); });
  for (Plan& source : sources_) {
    // The destination may stand beside a file that was named, and is no sign of a save.
    const std::string above = with_slash(resolved_path(source.folder));
    const std::string place = with_slash(resolved_path(destination_));
    if (place.starts_with(above))
      source.entries.push_back(place.substr(above.size(), place.find('/', above.size()) - above.size()));
    require_unchanged(source);
  }
  for (const std::string& folder : folders) disk.sync_folder(folder);
}

}  // namespace ckpt_doctor
