#include "scan/components.hpp"

#include <nlohmann/json.hpp>

#include "analysis/loaders/sentence_modules.hpp"
#include "formats/json/json.hpp"

namespace ckpt_doctor {

void note_components(Checkpoint& checkpoint, FolderReader& reader) {
  for (const auto& item : checkpoint.json(pipeline_index_name).items()) {
    const bool is_component =
        item.value().is_array() && item.value().size() == 2 && json::find_string(item.value(), "/1");
    if (is_component && !item.key().starts_with('_')) reader.folder().components.push_back(item.key());
  }
  for (const SentenceModule& module : all_modules(checkpoint)) {
    // Normalize has no files, so its folder does not survive git.
    if (!module.path.empty() && !module.type.ends_with("Normalize")) reader.folder().components.push_back(module.path);
  }
  for (const std::string& name : checkpoint.folder->components) {
    const auto entries = stays_inside(name) ? reader.try_to_list(name) : Strings();
    if (entries == Strings()) reader.folder().absent_components.push_back(name);
    if (!entries || entries->empty()) continue;
    ComponentFolder& folder = reader.folder().component_folders[name] = {*entries};
    // The component's own checkpoint answers for its files, so they stay out of this one's listing.
    FolderReader inner(reader.source(), join_path(checkpoint.folder->path, name));
    for (const std::string& config : {std::string(scheduler_config_name), config_name()}) {
      if (contains(*entries, config)) folder.config = inner.open_json(config);
    }
  }
}

}  // namespace ckpt_doctor
