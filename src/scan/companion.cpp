#include "scan/companion.hpp"

#include "analysis/loaders/loaders.hpp"
#include "ranks/layouts.hpp"
#include "scan/scan.hpp"

namespace ckpt_doctor {
namespace {

constexpr const char* verl_folder = "huggingface";

// Only the files that lie beside weights are read.
std::shared_ptr<const Checkpoint> read_settings_in(const Source& source, const std::string& path) {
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

void note_verls_folder(Distribution& distribution, FolderReader& reader) {
  Folder& folder = reader.folder();
  const std::string path = join_path(folder.path, verl_folder);
  if (distribution.folder == "dist_ckpt") distribution.is_verls = true;
  if (reader.type_of(verl_folder) == FileType::folder) folder.companion = read_settings_in(reader.source(), path);
  const Strings names = reader.list(verl_folder);
  if (std::none_of(names.begin(), names.end(), parse_weight_name)) return;
  const Checkpoint exported = distribution.is_verls ? scan_checkpoint(reader.source(), path) : Checkpoint();
  const WeightSet* weights = primary_set(exported, Library::transformers);
  if (weights != nullptr && weights->is_intact() && !weights->tensors().empty()) distribution.exported_to = verl_folder;
}

std::shared_ptr<const Checkpoint> scan_companion(const Source& source, const std::string& path) {
  return source.status(join_path(path, config_name())).exists() ? read_settings_in(source, path) : nullptr;
}

}  // namespace

void note_companion(Checkpoint& checkpoint, FolderReader& reader) {
  const auto ranks =
      std::ranges::find_if(checkpoint.sets, [](const WeightSet& set) { return set.distribution.has_value(); });
  if (ranks == checkpoint.sets.end()) return;
  Folder& folder = reader.folder();
  if (contains(folder.entries, verl_folder)) return note_verls_folder(ranks->distribution.value(), reader);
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

bool is_part_of_save(const Checkpoint& checkpoint, const Source& source) {
  const Folder& folder = *checkpoint.folder;
  const std::string_view own_name = base_name(folder.resolved_path);
  if (matches_glob("mp_rank_#*", own_name)) return any_matches(folder.entries, "model*_rng.pt");
  if (own_name != verl_folder || !checkpoint.all_sets().empty()) return false;
  const Strings above = FolderReader(source, parent_of(folder.resolved_path)).try_to_list("").value_or(Strings());
  return holds_verl_files(above) || contains(above, "dist_ckpt");
}

}  // namespace ckpt_doctor
