#include "write/copy_layout.hpp"

#include <set>

#include "analysis/loaders/name_tables.hpp"
#include "base/executor.hpp"
#include "base/limits.hpp"
#include "base/reading.hpp"
#include "source/local_disk.hpp"
#include "write/writer.hpp"

namespace ckpt_doctor {
namespace {

class CopyLayout {
 public:
  explicit CopyLayout(const std::string& root) : copy_{{root}} {}

  Copy make(std::vector<CopiedModel> models, const Strings& excluded) && {
    const std::string& root = copy_.plan.folder;
    for (CopiedModel& model : models) add_model(std::move(model.plan), model.files);
    for (const std::string& folder : excluded) {
      if (!contains(components_, place_of(folder))) settled_.insert(copy_.excluded.emplace_back(place_of(folder)));
    }
    if (const auto& chosen = models.at(0).files.chosen) {
      add_entries(*chosen, 0);
    } else {
      add_subfolder({"", root}, 0);
    }
    // A file that was named is copied whatever it holds.
    if (const std::string& name = copy_.plan.sources.at(0)->lone_file; !name.empty() && copy_.plan.outputs.empty())
      copy_.plan.outputs.push_back(copy_of(name, local_disk().open(path_below(root, name))));
    return std::move(copy_);
  }

 private:
  [[nodiscard]] std::string place_of(const std::string& folder) const {
    return relative_path(copy_.plan.folder, folder).value_or(folder);  // below ".", paths have no prefix
  }

  void add_model(Plan plan, const ModelFiles& files) {
    Plan& whole = copy_.plan;
    const std::string place = place_of(plan.folder);
    const auto note = [&](const Strings& names, std::set<std::string>& into) {
      for (const std::string& name : names) into.insert(join_path(place, name));
    };
    model_folders_.insert(place);
    note(files.components, components_);
    note(files.weights, weights_);
    note(files.weights, scanned_);
    note(files.others, scanned_);
    note(files.training_state, settled_);
    note(plan.removed, settled_);
    for (Output& output : plan.outputs) {
      if (!stays_inside(output.name)) fail("{}: {} lies outside the folder", plan.folder, output.name);
      output.name = join_path(place, output.name);
      settled_.insert(output.name);
      whole.outputs.push_back(std::move(output));
    }
    whole.predictions.emplace_back(std::move(plan.predictions.at(0))).place = place;
    std::ranges::move(plan.sources, std::back_inserter(whole.sources));
    std::ranges::move(plan.sources_with_crc, std::back_inserter(whole.sources_with_crc));
  }

  void add_subfolder(const SourceEntry& subfolder, std::uint64_t depth) {
    const std::string path = join_path(subfolder.folder, subfolder.name);
    if (depth > limits::folder_depth.most) fail("{} {}", path, limits::folder_depth.complaint());
    std::vector<SourceEntry> entries;
    for (const FolderEntry& entry : local_disk().entries(path))
      entries.push_back({join_path(subfolder.name, entry.name), subfolder.folder, entry.type});
    add_entries(std::move(entries), depth);
  }

  void add_entries(std::vector<SourceEntry> entries, std::uint64_t depth) {
    std::erase_if(entries,
                  [&](const SourceEntry& one) { return !stays_inside(one.name) || !settled_.insert(one.name).second; });
    std::vector<std::optional<Output>> copies(entries.size());
    parallel_for(Work::waiting, entries.size(), [&](std::size_t i) {
      const auto& [name, folder, type] = entries[i];
      if (may_copy(name, folder)) copies[i] = copy_of(name, local_disk().open(join_path(folder, name)));
    });
    for (std::size_t i = 0; i < entries.size(); ++i) {
      const auto& [name, folder, type] = entries[i];
      if (auto& copy = copies[i]) {
        copy_.plan.outputs.push_back(std::move(*copy));
        continue;
      }
      if (contains(name_tables().skipped_folders, base_name(name))) continue;
      const bool is_folder =
          type != FileType::regular && known_status(local_disk(), join_path(folder, name)).type == FileType::folder;
      if (is_folder && may_enter(name, folder)) {
        add_subfolder(entries[i], depth + 1);
      } else {
        copy_.uncopied.push_back({is_folder ? name + "/" : name, folder});
      }
    }
  }

  [[nodiscard]] FileRole role_of(const std::string& name) const {
    const std::string folder = folder_in(name);
    const std::string_view own_name = base_name(folder);
    const bool is_of_model = components_.contains(folder) || model_folders_.contains(folder) ||
                             is_part_folder_name(own_name) || is_export_folder_name(own_name);
    const FileRole role = is_of_model ? role_of_name(base_name(name), own_name) : FileRole::none;
    return role == FileRole::none && scanned_.contains(name) ? FileRole::part : role;
  }

  [[nodiscard]] bool may_enter(const std::string& name, const std::string& folder) const {
    const auto leads_to_one = [&](const auto& names) {
      return std::ranges::any_of(names,
                                 [&](const std::string& other) { return relative_path(name, other).has_value(); });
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

  [[nodiscard]] bool may_copy(const std::string& name, const std::string& folder) const {
    const std::string path = join_path(folder, name);
    const FileRole role = role_of(name);
    if (role == FileRole::none || known_status(local_disk(), path).type != FileType::regular) return false;
    const std::string target = resolved_path(path);
    if (weights_.contains(name) || relative_path(resolved_path(folder), target) || may_follow_link(path, role))
      return true;
    if (role == FileRole::document) return false;
    refuse_link(path);
  }

  Copy copy_;
  std::set<std::string> settled_;  // names that are left out, or were dealt with already
  std::set<std::string> components_;
  std::set<std::string> model_folders_{""};
  std::set<std::string> scanned_;  // files that the scans took for the models'
  std::set<std::string> weights_;  // those of them that were read as weights
};

}  // namespace

Copy lay_out_copy(const std::string& root, std::vector<CopiedModel> models, const Strings& excluded) {
  return CopyLayout(root).make(std::move(models), excluded);
}

}  // namespace ckpt_doctor
