#include "write/output_folder.hpp"

#include <set>

#include "analysis/loaders/name_tables.hpp"
#include "base/executor.hpp"
#include "base/interrupts.hpp"
#include "base/limits.hpp"
#include "base/reading.hpp"
#include "model/file_names.hpp"
#include "scan/backup_folder.hpp"
#include "scan/scan.hpp"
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

[[noreturn]] void refuse_link(const std::string& path) {
  fail(
      "{} is a link to {}, which lies outside the folder and may be private. If it belongs to the model, replace the "
      "link by a copy",
      path, resolved_path(path));
}

}  // namespace

OutputFolder::OutputFolder(std::string root, std::string destination, const std::string& owned)
    : root_(std::move(root)),
      folder_(folder_of(local_disk(), root_)),
      destination_(std::move(destination)),
      access_(access_of(resolved_path(owned.empty() ? root_ : owned))) {
  if (access_ && status_of(root_).type != FileType::folder) access_ = {access_->owner, access_->group};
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

void OutputFolder::add(Plan plan, const Strings& training_state, const Strings& components) {
  const std::string place = relative(plan.folder);
  model_folders_.insert(place);
  for (const std::string& name : components) components_.push_back(join_path(place, name));
  for (const std::string& name : plan.scanned_files.weights) weights_.insert(join_path(place, name));
  for (const Strings* names : {&plan.scanned_files.weights, &plan.scanned_files.others}) {
    for (const std::string& name : *names) scanned_.insert(join_path(place, name));
  }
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

void OutputFolder::exclude(const std::string& folder) {
  if (contains(components_, relative(folder))) return;
  left_out_.push_back(relative(folder));
  excluded_.push_back(relative(folder));
}

FileRole OutputFolder::role_of(const std::string& name) const {
  const std::string folder = folder_in(name);
  const std::string_view own_name = base_name(folder);
  const bool is_of_model = contains(components_, folder) || model_folders_.contains(folder) ||
                           is_part_folder_name(own_name) || is_export_folder_name(own_name);
  const FileRole role = is_of_model ? role_of_name(base_name(name), own_name) : FileRole::none;
  return role == FileRole::none && scanned_.contains(name) ? FileRole::part : role;
}

bool OutputFolder::may_enter(const std::string& name, const std::string& folder) const {
  const auto leads_to_one = [&](const auto& names) {
    return std::ranges::any_of(names, [&](const std::string& other) { return relative_path(name, other).has_value(); });
  };
  if (leads_to_one(components_) || leads_to_one(model_folders_) || leads_to_one(scanned_)) return true;
  const bool is_needed = is_part_folder_name(base_name(name));
  if (!is_needed && !is_export_folder_name(base_name(name))) return false;
  const std::string path = join_path(folder, name);
  const std::string target = resolved_path(path);
  if (target == join_path(resolved_path(parent_of(path)), base_name(name)) ||
      relative_path(resolved_path(folder), target))
    return true;
  if (is_needed) refuse_link(path);
  return false;
}

bool OutputFolder::may_copy(const std::string& name, const std::string& folder) const {
  const std::string path = join_path(folder, name);
  const FileRole role = role_of(name);
  if (role == FileRole::none || known_status(local_disk(), path).type != FileType::regular) return false;
  const std::string target = resolved_path(path);
  if (weights_.contains(name) || relative_path(resolved_path(folder), target) || may_follow_link(path, role))
    return true;
  if (role == FileRole::document) return false;
  refuse_link(path);
}

void OutputFolder::add_copy(const std::string& name, const std::string& folder) {
  if (contains(left_out_, name) || !stays_inside(name)) return;
  if (may_copy(name, folder)) {
    plan_.outputs.push_back(copy_of(name, local_disk().open(join_path(folder, name))));
    left_out_.push_back(name);
  } else {
    uncopied_.push_back(name);
  }
}

void OutputFolder::watch(const Checkpoint& other) {
  watched_.push_back(
      {.folder = other.folder->path, .listing = other.folder->listing, .entries = other.folder->entries});
}

void OutputFolder::add_subfolder(const std::string& name, const std::string& folder) {
  if (may_enter(name, folder)) add_untouched(name, folder, 1);
}

void OutputFolder::add_untouched_files() {
  const Plan& source = sources_.at(0);
  if (source.lone_file.empty()) return add_untouched("", folder_, 0);
  // A file that was named may be one of several that make up the model, in a folder that holds much else.
  for (const std::string& name : source.model_files) add_copy(name, folder_);
  if (plan_.outputs.empty()) plan_.outputs.push_back(copy_of(std::string(base_name(root_)), local_disk().open(root_)));
  if (!contains(source.model_files, config_name())) return;
  for (const std::string& name : companions_in(folder_, source.entries)) {
    scanned_.insert(name);
    add_copy(name, folder_);
  }
  for (const std::string& name : source.entries) {
    if (is_part_folder_name(name) && status_of(join_path(folder_, name)).type == FileType::folder)
      add_subfolder(name, folder_);
  }
}

void OutputFolder::add_untouched(const std::string& subfolder, const std::string& folder, std::uint64_t depth) {
  if (depth > limits::folder_depth.most) fail("{} {}", join_path(folder, subfolder), limits::folder_depth.complaint());
  const std::vector<FolderEntry> listing = local_disk().entries(join_path(folder, subfolder));
  std::vector<std::optional<Output>> copies(listing.size());
  parallel_for(Work::waiting, listing.size(), [&](std::size_t i) {
    const std::string name = join_path(subfolder, listing[i].name);
    if (!contains(left_out_, name) && may_copy(name, folder))
      copies[i] = copy_of(name, local_disk().open(join_path(folder, name)));
  });
  for (std::size_t i = 0; i < listing.size(); ++i) {
    const std::string& entry = listing[i].name;
    const std::string name = join_path(subfolder, entry);
    if (auto& copy = copies[i]) {
      plan_.outputs.push_back(std::move(*copy));
      continue;
    }
    if (contains(left_out_, name) || contains(name_tables().skipped_folders, entry)) continue;
    const bool is_folder = listing[i].type != FileType::regular &&
                           known_status(local_disk(), join_path(folder, name)).type == FileType::folder;
    if (is_folder && may_enter(name, folder)) {
      add_untouched(name, folder, depth + 1);
    } else {
      uncopied_.push_back(is_folder ? name + "/" : name);
    }
  }
}

void OutputFolder::write(Disk& disk) {
  const DeferredInterrupts interrupts;
  const bool existed = status_of(destination_).exists();
  const std::string partial = join_path(destination_, partial_folder);
  Descriptor lock;
  bool is_anothers = false;
  Strings published;
  try {
    make_folders(disk, destination_, access_);
    const Disk::Locking locking = disk.lock(destination_, lock);
    // Where no lock holds, making the folder is the lock. Under one, a folder that is there was left by a killed run.
    if (locking == Disk::Locking::held) disk.remove_tree(partial);
    is_anothers = locking == Disk::Locking::busy || !disk.make_folder_with(partial, access_);
    if (locking == Disk::Locking::busy) fail("another ckpt-doctor is writing {}", destination_);
    if (is_anothers) fail("another ckpt-doctor is writing {}. If it has stopped, delete {}", destination_, partial);
    if (list_folder(destination_).size() > 1)
      fail("{} was filled in the meantime; nothing is overwritten", destination_);
    disk.sync_folder(destination_);
    write_into(disk, partial);

    std::set<std::string> tops;
    for (const Output& output : plan_.outputs) tops.insert(output.name.substr(0, output.name.find('/')));
    Strings names(tops.begin(), tops.end());
    std::stable_partition(names.begin(), names.end(), [](const std::string& name) { return !starts_a_load(name); });
    for (const std::string& name : names) {
      const std::string path = join_path(destination_, name);
      if (link_status_of(path).exists()) fail("{} has appeared in the meantime; nothing is overwritten", path);
      if (starts_a_load(name)) {
        disk.sync_folder(partial);
        disk.sync_folder(destination_);
      }
      try {
        disk.move(join_path(partial, name), path);
        published.push_back(path);
      } catch (const CannotMove&) {
        published.push_back(path);
        publish_by_copying(disk, partial, name);
      }
    }
    disk.sync_folder(partial);
    disk.remove(partial);
    disk.sync_folder(destination_);
  } catch (const std::exception&) {
    if (is_anothers) throw;
    try_to([&] {
      for (auto path = published.rbegin(); path != published.rend(); ++path) disk.remove_tree(*path);
      disk.remove_tree(partial);
      if (!existed) disk.remove(destination_);
    });
    throw;
  }
}

void OutputFolder::publish_by_copying(Disk& disk, const std::string& partial, const std::string& top) const {
  Plan copies;
  std::set<std::string> folders;
  for (const Output& output : plan_.outputs) {
    if (!relative_path(top, output.name)) continue;
    copies.outputs.push_back(copy_of(output.name, local_disk().open(join_path(partial, output.name))));
    folders.insert(parent_of(join_path(destination_, output.name)));
  }
  for (const std::string& folder : folders) make_folders(disk, folder, access_);
  write_outputs(disk, copies, [&](const std::string& name) { return join_path(destination_, name); });
  for (const std::string& folder : folders) disk.sync_folder(folder);
  copies = {};
  disk.remove_tree(join_path(partial, top));
}

void OutputFolder::write_into(Disk& disk, const std::string& partial) {
  require_space(disk, destination_, size());
  std::set<std::string> folders{partial};
  for (Output& output : plan_.outputs) {
    folders.insert(parent_of(join_path(partial, output.name)));
    if (!output.access || !access_) continue;
    output.access->owner = access_->owner;
    if (output.access->mode)
      *output.access->mode |= 0200U;  // the source may be read-only, and the result should not be
  }
  for (const std::string& folder : folders) {
    const std::string source = join_path(folder_, relative_path(partial, folder).value_or(""));
    auto access = status_of(source).type == FileType::folder ? access_of(source) : access_;
    if (access && access_) access->owner = access_->owner;
    make_folders(disk, folder, access);
  }
  write_outputs(disk, plan_, [&](const std::string& name) { return join_path(partial, name); });
  const auto require_no_save = [&](Plan& source) {
    // The destination may stand beside a file that was named, and is no sign of a save.
    const std::string above = with_slash(resolved_path(source.folder));
    const std::string place = with_slash(resolved_path(destination_));
    if (place.starts_with(above))
      source.entries.push_back(place.substr(above.size(), place.find('/', above.size()) - above.size()));
    require_unchanged(source);
  };
  std::ranges::for_each(watched_, require_no_save);
  for (Plan& source : sources_) {
    require_no_save(source);
    source.verify(scan_checkpoint(local_disk(), join_path(partial, relative(source.folder)), source.lone_file));
  }
  for (const std::string& folder : folders) disk.sync_folder(folder);
}

}  // namespace ckpt_doctor
