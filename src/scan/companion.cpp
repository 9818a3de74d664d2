#include "scan/companion.hpp"

#include "ranks/layouts.hpp"

namespace ckpt_doctor {
namespace {

constexpr const char* verl_folder = "huggingface";

// Only the files beside the weights are read. Null if there is no config.
std::shared_ptr<const Checkpoint> scan_companion(const Source& source, const std::string& path) {
  if (!source.status(join_path(path, config_name())).exists()) return nullptr;
  auto companion = std::make_shared<Checkpoint>();
  Folder& folder = companion->folder.edit();
  folder.path = path;
  folder.resolved_path = source.resolved(path);
  FolderReader reader(source, folder);
  folder.entries = reader.list("");
  Strings raw_files = transformed(reader.list(template_folder_name),
                                  [](const std::string& name) { return join_path(template_folder_name, name); });
  for (const std::string& name : folder.entries) {
    if (is_raw_part(name)) raw_files.push_back(name);
    if (part_of(name) && !is_raw_part(name)) companion->json_files.emplace(name, reader.open_json(name));
  }
  reader.read_other_pickles(raw_files);
  return companion;
}

}  // namespace

void note_companion(Checkpoint& checkpoint, FolderReader& reader) {
  const auto ranks =
      std::ranges::find_if(checkpoint.sets, [](const WeightSet& set) { return set.distribution.has_value(); });
  if (ranks == checkpoint.sets.end()) return;
  Folder& folder = reader.folder();
  if (contains(folder.entries, verl_folder)) {
    folder.companion = scan_companion(reader.source(), join_path(folder.path, verl_folder));
    ranks->distribution.value().is_verls =
        ranks->distribution.value().folder == "dist_ckpt" || holds_verl_files(folder.entries);
    // With weights, that folder is a checkpoint of its own.
    const Strings names = reader.list(verl_folder);
    if (std::any_of(names.begin(), names.end(), parse_weight_name))
      ranks->distribution.value().exported_to = verl_folder;
    return;
  }
  if (ranks->distribution.value().dialect.name.empty() || checkpoint.has_config(Library::transformers)) return;
  const std::string_view own_name = base_name(folder.resolved_path);
  const std::string above = parent_of(folder.resolved_path);
  if (own_name == "dist_ckpt") {
    folder.companion = scan_companion(reader.source(), join_path(above, verl_folder));
    ranks->distribution.value().is_verls = folder.companion != nullptr;
  }
  if (matches_glob("iter_#", own_name) || matches_glob("step-#", own_name) ||
      is_one_of(own_name, {"release", "weights"}))
    folder.companion = scan_companion(reader.source(), above);
}

}  // namespace ckpt_doctor
