#include "api/merged_folder.hpp"

#include <nlohmann/json.hpp>

#include "analysis/loaders/chat_templates.hpp"
#include "analysis/loaders/loaders.hpp"
#include "analysis/loaders/name_tables.hpp"
#include "base/path.hpp"
#include "engine/edits.hpp"
#include "formats/json/json.hpp"
#include "scan/scan.hpp"
#include "source/local_disk.hpp"
#include "write/code_files.hpp"

namespace ckpt_doctor {
namespace {

Strings part_files_of(const Checkpoint& checkpoint) {
  Strings names;
  for (const auto& [name, file] : checkpoint.json_files) names.push_back(name);
  for (const auto& [name, file] : checkpoint.folder->raw_files) names.push_back(name);
  return names;
}

bool has_vocabulary(const Checkpoint& checkpoint) {
  return std::ranges::any_of(part_files_of(checkpoint), [](const std::string& name) {
    return is_file_of(Part::tokenizer, name) && part_of(name)->reading != PartFile::Reading::parsed &&
           name != "added_tokens.json";
  });
}

// Saving a tokenizer with an adapter repeats the base's template, which then outdates none of the base's others.
bool has_new_template(const std::vector<TemplateCopy>& of_adapter, const Checkpoint& base) {
  const std::vector<TemplateCopy> of_base = template_copies(base);
  return std::ranges::any_of(of_adapter, [&](const TemplateCopy& own) {
    return std::ranges::count(of_base, own.text, &TemplateCopy::text) == 0;
  });
}

// Such as the licence, a value head, or the settings of another library.
Strings other_companions_of(const Checkpoint& checkpoint) {
  Strings names;
  std::ranges::copy_if(checkpoint.folder->entries, std::back_inserter(names), [&](const std::string& name) {
    const FileRole role = role_of_name(name);
    return role != FileRole::none && role != FileRole::weights && !part_of(name) &&
           status_of(join_path(checkpoint.folder->path, name)).type == FileType::regular;
  });
  return names;
}

using Origins = std::map<std::string, const Checkpoint*>;  // by the name in the merged folder

// The base's files, apart from those that could override the adapter's tokenizer, templates or chain of modules.
Strings files_from_base(const Checkpoint& base, const Checkpoint& adapter, bool has_own_template) {
  const bool has_own_tokenizer = has_vocabulary(adapter);
  const bool has_own_settings = adapter.json_files.contains(tokenizer_config_name);
  Strings names = part_files_of(base);
  std::erase_if(names, [&](const std::string& name) {
    const auto [part, reading] = part_of(name).value();
    return (part == Part::tokenizer && has_own_tokenizer &&
            (has_own_settings || reading != PartFile::Reading::parsed)) ||
           (part == Part::chat_template && has_own_template) ||
           (part == Part::pipeline && adapter.json_files.contains(module_list_name)) || part == Part::card ||
           part == Part::code;
  });
  std::ranges::move(other_companions_of(base), std::back_inserter(names));
  return names;
}

Strings files_from_adapter(const Checkpoint& adapter, const Origins& of_base) {
  Strings names = other_companions_of(adapter);
  // The merged model stays under the base's licence.
  std::erase_if(names, [&](const std::string& name) {
    return role_of_name(name) == FileRole::document && of_base.contains(name);
  });
  for (const std::string& name : part_files_of(adapter)) {
    for (const Part part : {Part::tokenizer, Part::chat_template, Part::generation, Part::processor, Part::pipeline}) {
      if (is_file_of(part, name)) names.push_back(name);
    }
  }
  return names;
}

Origins subfolders_of(const Checkpoint& base, const Checkpoint& adapter, const Checkpoint& chain) {
  Origins subfolders;
  for (const auto& [name, folder] : chain.folder->component_folders) subfolders[name] = &chain;
  for (const Checkpoint* from : {&base, &adapter}) {
    for (const std::string& name : from->folder->entries) {
      // Templates are chosen one by one.
      if (!is_part_folder_name(name) || name == template_folder_name || (from != &chain && name.ends_with("Normalize")))
        continue;
      if (status_of(join_path(from->folder->path, name)).type == FileType::folder) subfolders[name] = from;
    }
  }
  return subfolders;
}

}  // namespace

MergedFolder merged_folder(const Checkpoint& base, const Checkpoint& adapter) {
  const std::vector<TemplateCopy> templates = template_copies(adapter);
  const bool has_own_template = has_new_template(templates, base);
  // sentence-transformers saves its pooling and dense layers with the adapter, as they were trained.
  const Checkpoint& chain = adapter.json_files.contains(module_list_name) ? adapter : base;
  const WeightSet& weights = *primary_set(base, Library::transformers);
  const Strings base_code = code_files_of(base);
  const Strings adapter_code = code_files_of(adapter);
  MergedFolder merged;
  Origins files;
  for (const Strings& names : {files_from_base(base, adapter, has_own_template), base_code, weights.present_files()}) {
    for (const std::string& name : names) files[name] = &base;
  }
  merged.from_adapter = files_from_adapter(adapter, files);
  std::ranges::copy(adapter_code, std::back_inserter(merged.from_adapter));
  for (const std::string& name : merged.from_adapter) files[name] = &adapter;

  Checkpoint& checkpoint = merged.draft.checkpoint;
  checkpoint.sets = {weights};
  Folder& folder = checkpoint.folder.edit();
  folder.path = base.folder->path;
  folder.listing = base.folder->listing;
  folder.components = chain.folder->components;
  folder.absent_components = chain.folder->absent_components;
  folder.component_folders = chain.folder->component_folders;
  std::vector<SourceEntry> chosen;
  for (const Origins& origins : {files, subfolders_of(base, adapter, chain)}) {
    for (const auto& [name, from] : origins) {
      chosen.push_back({name, from->folder->path});
      folder.entries.push_back(files.contains(name) ? top_of(name) : name);
      if (from->json_files.contains(name)) checkpoint.json_files.emplace(name, from->json_files.at(name));
      if (from->folder->raw_files.contains(name)) folder.raw_files.emplace(name, from->folder->raw_files.at(name));
    }
  }
  // These two files hold a template among their other settings.
  for (const std::string name : {tokenizer_config_name, processor_config_name}) {
    const Json* of_base = json::find(base.json(name), "/chat_template");
    if (of_base == nullptr || json::find(adapter.json(name), "/chat_template") != nullptr) continue;
    const bool is_replaced = contains(merged.from_adapter, name);
    if (!has_own_template && is_replaced && adapter.json_file(name)->parses() && !adapter.json(name).empty())
      apply_edit(merged.draft, edit::SetJson{name, "/chat_template", of_base->dump()});
    if (const TemplateCopy* own = default_template(templates); has_own_template && !is_replaced && own != nullptr)
      apply_edit(merged.draft, edit::SetJson{name, "/chat_template", json::quote(own->text)});
  }

  merged.files = model_files_of(merged.draft);
  merged.files.chosen = std::move(chosen);
  for (const Strings* code : {&base_code, &adapter_code})
    std::ranges::copy(*code, std::back_inserter(merged.files.others));
  // A router has components of its own.
  for (const auto& [name, component] : folder.component_folders) {
    const Checkpoint router = scan_checkpoint(local_disk(), join_path(chain.folder->path, name));
    for (const std::string& inner : router.folder->components)
      merged.files.components.push_back(join_path(name, inner));
  }
  for (const Checkpoint* from : {&base, &adapter}) {
    for (const std::string& name : from->folder->entries) {
      const bool is_merged = from == &adapter && (parse_weight_name(name) || name == config_name(Library::peft));
      if (!is_merged && !contains(folder.entries, name) && !contains(name_tables().skipped_folders, name))
        merged.uncopied.push_back(path_below(from->folder->path, name));
    }
  }
  return merged;
}

}  // namespace ckpt_doctor
