#include "write/code_files.hpp"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "analysis/loaders/own_code.hpp"
#include "base/limits.hpp"
#include "formats/json/json.hpp"
#include "source/local_disk.hpp"
#include "write/model_files.hpp"

namespace ckpt_doctor {
namespace {

Strings modules_named_by_configs(const Checkpoint& checkpoint) {
  Json references = Json::array();
  for (const auto& [name, file] : checkpoint.json_files) {
    if (is_streamed_part(name) || !file->value) continue;
    for (const Json& reference : checkpoint.json(name).value("auto_map", Json())) references.push_back(reference);
    for (const Json& pipeline : checkpoint.json(name).value("custom_pipelines", Json()))
      references.push_back(json::find_string(pipeline, "/impl").value_or(""));
    for (const Json& module : name == module_list_name ? *file->value : Json())
      references.push_back(json::find_string(module, "/type").value_or(""));
  }
  Strings modules = modules_in(references);
  if (checkpoint.json_files.contains(pipeline_index_name)) modules.emplace_back("pipeline");  // for custom_pipeline
  // diffusers names a module and a class apart. A component's module is in its folder.
  for (const auto& entry : checkpoint.json(pipeline_index_name).items()) {
    if (const auto module = json::find_string(entry.value(), "/0"))
      modules.push_back(entry.key().starts_with('_') ? *module : join_path(entry.key(), *module));
  }
  return modules;
}

}  // namespace

Strings code_files_of(const Checkpoint& checkpoint) {
  Strings files;
  const auto add = [&](const std::string& name) {
    const bool is_new = stays_inside(name) && !base_name(name).starts_with('.') && !contains(files, name) &&
                        !is_name_for_credentials(base_name(name)) &&
                        status_of(join_path(checkpoint.folder->path, name)).type == FileType::regular;
    if (is_new) files.push_back(name);
    return is_new;
  };
  for (Strings modules = modules_named_by_configs(checkpoint); !modules.empty();) {
    const std::string module = std::move(modules.back());
    modules.pop_back();
    if (!add(module + ".py") && !add(module + "/__init__.py")) continue;
    const FilePtr file = local_disk().open(join_path(checkpoint.folder->path, files.back()));
    const std::string code = file->peek(0, std::min(file->size(), limits::config_size.most));
    std::ranges::move(imported_modules(code, folder_in(files.back())), std::back_inserter(modules));
    for (const std::string& name : data_file_names(code)) add(name);
  }
  return files;
}

}  // namespace ckpt_doctor
