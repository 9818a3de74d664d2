#include "write/model_files.hpp"

#include <nlohmann/json.hpp>

#include "analysis/loaders/sentence_modules.hpp"
#include "base/checksum.hpp"
#include "formats/json/json.hpp"
#include "model/names.hpp"
#include "read/folder_reader.hpp"
#include "source/local_disk.hpp"
#include "write/code_files.hpp"

namespace ckpt_doctor {
namespace {

bool matches_any(const Json& globs, std::string_view name) {
  return std::any_of(globs.begin(), globs.end(),
                     [&](const Json& glob) { return matches_glob(glob.get_ref<const std::string&>(), name); });
}

bool is_listed_as(const char* kind, std::string_view name) {
  return matches_any(json::table("model_files.json").at(kind), name);
}

// What a subfolder of that name holds besides the usual files. Null for an unknown one.
const Json* files_of_folder(std::string_view name) {
  for (const auto& entry : json::table("model_files.json").at("folders").items()) {
    if (matches_glob(entry.key(), name)) return &entry.value();
  }
  return nullptr;
}

// Cached latents and tokenized data are saved as safetensors too.
bool holds_parameters(const WeightSet& set) {
  return std::ranges::any_of(set.tensors(),
                             [](const Tensor* tensor) { return last_segment(tensor->name) == "weight"; });
}

bool is_for_a_library(const WeightSet& set) { return set.library != Library::none; }

// What belongs to a lone file besides the configs, if these describe it: licences, code and the like.
Strings companions_in(const std::string& folder, const Strings& entries) {
  Checkpoint around;
  around.folder.edit().path = folder;
  FolderReader reader(local_disk(), folder);
  Strings names;
  for (const std::string& name : entries) {
    const FileRole role = role_of_name(name);
    if (role == FileRole::document || (role == FileRole::setting && !part_of(name))) names.push_back(name);
    if (part_of(name) && !is_raw_part(name)) around.json_files.emplace(name, reader.open_json(name));
  }
  std::ranges::move(code_files_of(around), std::back_inserter(names));
  return names;
}

// A file that was named may be one of several that make up the model, in a folder that holds much else.
void choose_for_lone_file(const Draft& draft, ModelFiles& files) {
  const Folder& folder = *draft.checkpoint.folder;
  Strings names = draft.pending.taken_along;
  for (const WeightSet* set : draft.checkpoint.all_sets())
    std::ranges::move(set->present_files(), std::back_inserter(names));
  if (contains(names, config_name())) {
    for (const std::string& name : companions_in(folder.path, folder.entries))
      names.push_back(files.others.emplace_back(name));
    std::ranges::copy_if(folder.entries, std::back_inserter(names), [&](const std::string& name) {
      return is_part_folder_name(name) && status_of(join_path(folder.path, name)).type == FileType::folder;
    });
  }
  std::vector<SourceEntry>& chosen = files.chosen.emplace();
  for (const std::string& name : names) chosen.push_back({name, folder.path});
}

}  // namespace

ModelFiles model_files_of(const Draft& draft) {
  const Checkpoint& checkpoint = draft.checkpoint;
  ModelFiles files{.others = code_files_of(checkpoint),
                   .components = checkpoint.folder->components,
                   .training_state = checkpoint.folder->training.names};
  if (!checkpoint.folder->lone_file.empty()) choose_for_lone_file(draft, files);
  // Without weights that a library finds, whatever holds tensors may be the model.
  const bool has_weights =
      std::ranges::any_of(checkpoint.sets, is_for_a_library) || !checkpoint.folder->components.empty();
  const auto add = [&](const WeightSet& set) {
    for (std::string& name : set.present_files())
      (set.is_intact() ? files.weights : files.others).push_back(std::move(name));
  };
  std::ranges::for_each(checkpoint.self_contained, add);
  if (checkpoint.folder->owner) std::ranges::copy(checkpoint.folder->owner->files, std::back_inserter(files.others));
  // A module of the model's own code chooses the name of its settings.
  for (const SentenceModule& module : all_modules(checkpoint)) {
    const auto folder = checkpoint.folder->component_folders.find(module.path);
    if (!module.kind().empty() || folder == checkpoint.folder->component_folders.end()) continue;
    for (const std::string& name : folder->second.entries) {
      if (!name.starts_with('.') && !is_name_for_credentials(name))
        files.others.push_back(join_path(module.path, name));
    }
  }
  // Training scripts give their own settings this name too.
  const auto is_consolidated = [](const std::string& name) { return name.starts_with("consolidated"); };
  if (std::ranges::any_of(checkpoint.folder->entries, is_consolidated))
    files.others.push_back(config_name(Library::mistral));
  const bool has_converted = !checkpoint.candidates(Library::transformers).empty();
  for (const WeightSet& set : checkpoint.sets) {
    if (is_for_a_library(set) || !has_weights || holds_parameters(set)) add(set);
    // Another library's own files are the model until it has been converted, by this repair or an earlier one.
    if (set.distribution)
      std::ranges::copy(set.distribution->own_files,
                        std::back_inserter(set.is_converted || has_converted ? files.training_state : files.others));
  }
  if (has_weights || !checkpoint.all_sets().empty()) return files;
  for (const WeightFile& file : checkpoint.folder->other_pickles) {
    if (!has(file.name, "/") && !file.name.ends_with(".pkl")) files.others.push_back(file.name);
  }
  for (const auto& [name, format] : checkpoint.folder->unread_files) files.others.push_back(name);
  return files;
}

bool holds_model(const Checkpoint& checkpoint) {
  return std::ranges::any_of(checkpoint.sets, is_for_a_library) || !checkpoint.self_contained.empty() ||
         !checkpoint.folder->components.empty() || checkpoint.expects_weights() || checkpoint.folder->owner;
}

FileRole role_of_name(std::string_view name, std::string_view folder) {
  const auto part = part_of(name);
  if (is_listed_as("documents", name)) return FileRole::document;
  if (parse_weight_name(name) || is_listed_as("other_weights", name)) return FileRole::weights;
  if (is_listed_as("further_parts", name)) return FileRole::part;
  const Json* of_folder = files_of_folder(folder);
  const bool is_setting = (part && part->part != Part::code) || is_listed_as("settings", name) ||
                          (of_folder != nullptr && matches_any(*of_folder, name));
  return is_setting ? FileRole::setting : FileRole::none;
}

bool is_part_folder_name(std::string_view name) { return files_of_folder(name) != nullptr; }

bool is_export_folder_name(std::string_view name) { return is_listed_as("export_folders", name); }

bool is_name_for_credentials(std::string_view name) { return is_listed_as("credentials", name); }

void refuse_link(const std::string& path) {
  fail(
      "{} is a link to {}, which lies outside the folder and may be private. If it belongs to the model, replace the "
      "link by a copy",
      path, resolved_path(path));
}

bool may_follow_link(const std::string& path, FileRole role) {
  const std::string target = resolved_path(path);
  // The Hub's cache and Git LFS name their files by their content.
  if (is_hash(base_name(target))) return true;
  if (role == FileRole::document || base_name(target) != base_name(path)) return false;
  // Many programs keep their credentials under this one name.
  if (base_name(path) != config_name()) return true;
  const Strings beside = list_folder(parent_of(target));
  return std::any_of(beside.begin(), beside.end(), parse_weight_name);
}

}  // namespace ckpt_doctor
