#include "api/merged_folder.hpp"

#include <nlohmann/json.hpp>

#include "analysis/loaders/chat_templates.hpp"
#include "analysis/loaders/loaders.hpp"
#include "analysis/loaders/name_tables.hpp"
#include "base/path.hpp"
#include "formats/json/json.hpp"
#include "scan/scan.hpp"
#include "source/local_disk.hpp"
#include "write/code_files.hpp"
#include "write/model_files.hpp"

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

}  // namespace

MergedFolder::MergedFolder(const Checkpoint& base, const Checkpoint& adapter) {
  checkpoint.folder.edit().path = base.folder->path;
  checkpoint.folder.edit().listing = base.folder->listing;
  checkpoint.sets = {*primary_set(base, Library::transformers)};
  const auto take = [&](const Checkpoint& from, const std::string& name) {
    copies[name] = from.folder->path;
    if (from.json_files.contains(name)) checkpoint.json_files.insert_or_assign(name, from.json_files.at(name));
    if (from.folder->raw_files.contains(name))
      checkpoint.folder.edit().raw_files.insert_or_assign(name, from.folder->raw_files.at(name));
  };
  // A file of the base's tokenizer or template could override the adapter's.
  const bool has_own_tokenizer = has_vocabulary(adapter);
  const bool has_own_settings = adapter.json_files.contains(tokenizer_config_name);
  const std::vector<TemplateCopy> templates = template_copies(adapter);
  const bool has_own_template = has_new_template(templates, base);
  // sentence-transformers saves its pooling and dense layers with the adapter, as they were trained.
  const Checkpoint& chain = adapter.json_files.contains(module_list_name) ? adapter : base;
  for (const std::string& name : part_files_of(base)) {
    const bool is_settings = part_of(name).value().reading == PartFile::Reading::parsed;
    const bool is_outdated =
        (has_own_tokenizer && is_file_of(Part::tokenizer, name) && (has_own_settings || !is_settings)) ||
        (has_own_template && is_file_of(Part::chat_template, name)) ||
        (&chain != &base && is_file_of(Part::pipeline, name));
    if (!is_outdated && !is_file_of(Part::card, name) && !is_file_of(Part::code, name)) take(base, name);
  }
  code_files = code_files_of(base);
  for (const std::string& name : code_files) take(base, name);
  for (const std::string& name : other_companions_of(base)) take(base, name);
  from_adapter = other_companions_of(adapter);
  // The merged model stays under the base's licence.
  std::erase_if(from_adapter, [&](const std::string& name) {
    return role_of_name(name) == FileRole::document && copies.contains(name);
  });
  for (const std::string& name : part_files_of(adapter)) {
    for (const Part part : {Part::tokenizer, Part::chat_template, Part::generation, Part::processor, Part::pipeline}) {
      if (is_file_of(part, name)) from_adapter.push_back(name);
    }
  }
  for (const std::string& name : code_files_of(adapter)) {
    from_adapter.push_back(name);
    code_files.push_back(name);
  }
  for (const std::string& name : from_adapter) take(adapter, name);
  // These two files hold a template among their other settings.
  for (const std::string name : {tokenizer_config_name, processor_config_name}) {
    const Json* of_base = json::find(base.json(name), "/chat_template");
    if (of_base == nullptr || json::find(adapter.json(name), "/chat_template") != nullptr) continue;
    const bool is_replaced = contains(from_adapter, name);
    if (!has_own_template && is_replaced && adapter.json_file(name)->parses() && !adapter.json(name).empty())
      edits.emplace_back(edit::SetJson{name, "/chat_template", of_base->dump()});
    if (const TemplateCopy* own = default_template(templates); has_own_template && !is_replaced && own != nullptr)
      edits.emplace_back(edit::SetJson{name, "/chat_template", json::quote(own->text)});
  }
  checkpoint.folder.edit().components = chain.folder->components;
  checkpoint.folder.edit().absent_components = chain.folder->absent_components;
  checkpoint.folder.edit().component_folders = chain.folder->component_folders;
  components = chain.folder->components;
  for (const auto& [name, folder] : chain.folder->component_folders) {
    subfolders[name] = chain.folder->path;
    const Checkpoint component = scan_checkpoint(local_disk(), join_path(chain.folder->path, name));
    for (const std::string& inner : component.folder->components) components.push_back(join_path(name, inner));
  }
  for (const Checkpoint* from : {&base, &adapter}) {
    for (const std::string& name : from->folder->entries) {
      // Templates were chosen one by one.
      if (!is_part_folder_name(name) || name == template_folder_name || (from != &chain && name.ends_with("Normalize")))
        continue;
      if (status_of(join_path(from->folder->path, name)).type == FileType::folder)
        subfolders[name] = from->folder->path;
    }
  }
  for (const auto& [name, folder] : subfolders) checkpoint.folder.edit().entries.push_back(name);
  for (const auto& [name, folder] : copies) checkpoint.folder.edit().entries.push_back(name.substr(0, name.find('/')));
  for (std::string& name : checkpoint.sets[0].present_files())
    checkpoint.folder.edit().entries.push_back(std::move(name));
  for (const Checkpoint* from : {&base, &adapter}) {
    for (const std::string& name : from->folder->entries) {
      const bool is_merged = from == &adapter && (parse_weight_name(name) || name == config_name(Library::peft));
      if (!is_merged && !contains(checkpoint.folder->entries, name) && !contains(name_tables().skipped_folders, name))
        uncopied.push_back(path_below(from->folder->path, name));
    }
  }
}

std::string MergedFolder::source_of(const std::string& name) const {
  for (const auto* sources : {&copies, &subfolders}) {
    for (const auto& [top, folder] : *sources) {
      if (relative_path(top, name)) return path_below(folder, name);
    }
  }
  return path_below(checkpoint.folder->path, name);
}

}  // namespace ckpt_doctor
