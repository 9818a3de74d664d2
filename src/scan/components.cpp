#include "scan/components.hpp"

#include <nlohmann/json.hpp>

#include "formats/json.hpp"

namespace ckpt_doctor {

void note_components(Checkpoint& checkpoint, FolderReader& reader) {
  for (const auto& item : checkpoint.json(pipeline_index_name).items()) {
    const bool is_component =
        item.value().is_array() && item.value().size() == 2 && json::find_string(item.value(), "/1");
    if (is_component && !item.key().starts_with('_')) checkpoint.components.push_back(item.key());
  }
  const JsonFile* modules = checkpoint.json_file(module_list_name);
  if (modules != nullptr && modules->value && modules->value->is_array()) {
    for (const Json& module : *modules->value) {
      const std::string path = json::find_string(module, "/path").value_or("");
      // Normalize has no files, so its folder does not survive git.
      if (!path.empty() && !json::find_string(module, "/type").value_or("").ends_with("Normalize"))
        checkpoint.components.push_back(path);
    }
  }
  for (const std::string& name : checkpoint.components) {
    const auto entries = stays_inside(name) ? reader.try_to_list(name) : Strings();
    if (entries == Strings()) checkpoint.absent_components.push_back(name);
    if (!entries || entries->empty()) continue;
    ComponentFolder& folder = checkpoint.component_folders[name] = {*entries};
    // The component's own checkpoint answers for its files, so they stay out of this one's listing.
    Checkpoint inner;
    inner.folder = join_path(checkpoint.folder, name);
    for (const std::string& config : {std::string(scheduler_config_name), config_name()}) {
      if (contains(*entries, config)) folder.config = FolderReader(reader.source(), inner).open_json(config);
    }
  }
}

}  // namespace ckpt_doctor
