#include "scan/scan.hpp"

#include <functional>
#include <nlohmann/json.hpp>

#include "analysis/loaders/name_tables.hpp"
#include "analysis/loaders/sentence_modules.hpp"
#include "base/executor.hpp"
#include "base/limits.hpp"
#include "formats/identify.hpp"
#include "formats/json/json.hpp"
#include "formats/readers.hpp"
#include "formats/trainer_state.hpp"
#include "model/file_names.hpp"
#include "ranks/distributed.hpp"
#include "scan/backup_folder.hpp"
#include "scan/companion.hpp"
#include "scan/components.hpp"
#include "scan/lone_file.hpp"
#include "scan/nested_files.hpp"
#include "scan/numbered_shards.hpp"
#include "scan/owners.hpp"
#include "scan/self_contained.hpp"
#include "scan/weight_sets.hpp"

namespace ckpt_doctor {
namespace {

Strings files_among(const Checkpoint& checkpoint, FolderReader& reader) {
  return filtered(checkpoint.folder->entries, [&](const std::string& name) {
    // A folder under a weight file's name is kept, so that it is reported.
    return !is_mac_companion(name) && (reader.type_of(name) != FileType::folder || parse_weight_name(name));
  });
}

// Reads, on several threads, the weights that can be told by name. An index goes first, as it takes the longest.
LooseFiles read_known_files(const Strings& files, FolderReader& reader, Checkpoint& checkpoint) {
  LooseFiles loose;
  std::vector<std::function<void()>> jobs;
  for (const std::string& name : files) {
    const auto parsed = parse_weight_name(name);
    if (parsed && parsed->is_index) {
      jobs.emplace(jobs.begin(), [&, &index = loose.indexes[name]] { index = reader.read_index(name); });
    } else if (parsed || (name.ends_with(".safetensors") && !name_tables().is_training_state(name))) {
      jobs.emplace_back([&, &file = loose.weights[name]] { file = reader.read_weights(name); });
    } else if (part_of(name) && !is_raw_part(name)) {
      auto& json = checkpoint.json_files.emplace(name, JsonFile()).first->second;
      jobs.emplace_back([&, &opened = json] {
        opened = reader.open_json(name);
        if (!is_streamed_part(name)) static_cast<void>(*opened);  // read now, and not one by one in the rules
      });
    }
  }
  // A large index takes as much memory as its shards' tensors, so it must be done before most of those are read.
  const auto is_large = [&](const auto& index) {
    return reader.source().status(join_path(reader.folder().path, index.first)).size > 16 * limits::mebibyte;
  };
  const std::size_t first =
      jobs.size() > 32 && std::ranges::any_of(loose.indexes, is_large) ? jobs.size() / 2 : jobs.size();
  for (const auto part : {std::span(jobs).first(first), std::span(jobs).subspan(first)})
    parallel_for(Work::waiting, part.size(), [&](std::size_t job) { part[job](); });
  return loose;
}

void read_other_files(const Strings& files, FolderReader& reader, Folder& folder) {
  Strings unread;
  std::map<std::string_view, std::uint64_t> unrelated;  // by extension
  for (const std::string& name : files) {
    if (folder.listing.contains(name)) continue;
    if (const auto format = name_tables().unread_format(name)) folder.unread_files[name] = *format;
    // A pickle may hide under any name, but a dataset beside the weights is not searched to its end.
    const bool is_unrelated = !name.ends_with(".bin") && !suggests_checkpoint(name) && !part_of(name);
    const std::string_view extension = std::string_view(name).substr(std::min(name.rfind('.'), name.size()));
    if (is_unrelated && (unread.size() >= limits::unrelated_files.most ||
                         ++unrelated[extension] > limits::unrelated_files_alike.most)) {
      ++folder.unopened_count;
    } else {
      unread.push_back(name);
    }
  }
  if (contains(folder.entries, template_folder_name)) {
    for (const std::string& name : reader.list(template_folder_name)) {
      if (!is_mac_companion(name)) unread.push_back(join_path(template_folder_name, name));
    }
  }
  for (WeightFile& file : reader.read_other_pickles(unread)) folder.other_pickles.push_back(std::move(file));
}

// Transformers.js and its like keep the config at the top, and the weights in a subfolder.
void note_exported_subfolders(Checkpoint& checkpoint, FolderReader& reader) {
  if (!checkpoint.sets.empty() || !checkpoint.expects_weights()) return;
  reader.list_subfolders();
  for (const std::string& name : checkpoint.folder->entries) {
    if (name.starts_with('.')) continue;
    Strings names = reader.try_to_list(name).value_or(Strings());
    if (!names.empty()) names.insert(names.begin(), name);
    for (const std::string& file : names) {
      checkpoint.folder.edit().has_gguf_below = checkpoint.folder->has_gguf_below || is_self_contained_name(file);
      const auto format = name_tables().unread_format(file);
      if (format && !file.ends_with(".npz")) checkpoint.folder.edit().unread_files.try_emplace(name + "/", *format);
    }
  }
}

void read_trainer_state(const Source& source, Folder& folder) {
  if (!contains(folder.entries, trainer_state_name)) return;
  // A file that cannot be read leaves the log unknown, which the rules report as unchecked.
  defect_while([&] {
    const FilePtr file = source.open(join_path(folder.path, trainer_state_name));
    const std::string tail = file->peek(file->size() - std::min(file->size(), trainer_state_tail), trainer_state_tail);
    if (!parse_lfs_pointer(tail)) folder.training.log = read_trainer_log(tail);
  });
}

void note_training_state(Checkpoint& checkpoint) {
  for (const std::string& name : checkpoint.folder->entries) {
    // An index may give a shard any name, such as model_0.safetensors.
    const auto holds_it = [&](const WeightSet& set) { return set.holds_file(name); };
    if (!name_tables().is_training_state(name) || std::ranges::any_of(checkpoint.sets, holds_it)) continue;
    if (!contains(checkpoint.folder->training.names, name)) checkpoint.folder.edit().training.names.push_back(name);
    if (name_tables().optimizer_state.match(name) && !contains(checkpoint.folder->training.optimizer_names, name))
      checkpoint.folder.edit().training.optimizer_names.push_back(name);
  }
}

// A file that is named directly may be anything. What torch saved of a tensor, a list or a whole program is sound,
// and so is another tool's format, but neither is a state dict.
std::optional<std::string> format_out_of_scope(const WeightFile& file) {
  if (file.defects.empty() && !file.opaque().empty() && file.opaque()[0].name.empty()) return file.opaque()[0].what;
  if (file.defects.empty() || !file.file || file.defect(Defect::Kind::unreadable) != nullptr) return std::nullopt;
  std::optional<std::string> format;
  defect_while([&] {
    const std::string start = file.file->peek(0, identifying_size);
    if (file.name.ends_with(".bin")) format = identify_other_tool(start);
    const bool is_unknown = !format_of_name(file.name) && !format_of_content(file) && identify(start) == Content::other;
    if (is_unknown && !identify_stub(start, file.file->size(), false)) format = "an unknown format";
  });
  return format;
}

void read_lone_weights(FolderReader& reader, Checkpoint& checkpoint) {
  WeightFile file = reader.read_weights(checkpoint.folder->lone_file);
  if (auto format = format_out_of_scope(file)) {
    checkpoint.folder.edit().unread_files[file.name] = std::move(*format);
    if (file.defects.empty()) checkpoint.folder.edit().other_pickles.push_back(std::move(file));
    return;
  }
  LooseFiles loose;
  loose.weights[checkpoint.folder->lone_file] = std::move(file);
  checkpoint.sets = group_into_sets(std::move(loose), checkpoint.config(), reader);
  note_config_beside(reader.source(), checkpoint);
  note_shard_beside(reader.source(), checkpoint);
}

// What was parsed from a mapping that the file could not back is not the file's content.
void distrust_failed_mappings(Checkpoint& checkpoint) {
  const auto check = [](WeightFile& file) {
    if (auto defect = file.file ? defect_while([&] { file.file->require_mappings_whole(); }) : std::nullopt) {
      file.tensors = {};
      file.defects = {std::move(*defect)};
    }
  };
  for (WeightSet& set : checkpoint.sets) std::ranges::for_each(set.files, check);
  std::ranges::for_each(checkpoint.folder.edit().other_pickles, check);
}

}  // namespace

Checkpoint scan_checkpoint(const Source& source, const std::string& folder, const std::string& lone_file,
                           ScanStart start) {
  Checkpoint checkpoint;
  Folder& found = checkpoint.folder.edit();
  found.path = folder;
  found.resolved_path = start.resolved_folder.empty() ? source.resolved(folder) : start.resolved_folder;
  found.lone_file = lone_file;
  found.staged = source.staged_facts(folder);
  if (const auto defect =
          start.listing ? std::nullopt : defect_while([&] { start.listing = listing_of(source, folder); }))
    found.listing_error = defect->message;
  if (start.listing) found.entries = names_of(*start.listing);
  found.nested = Lazy<NestedFiles>([&source, folder] { return nested_files(source, folder); });
  found.backups = BackupFolder(source, folder).summary();
  FolderReader reader(source, found, std::move(start.listing), std::move(start.tokenizers));
  if (lone_file.empty()) {
    const Strings files = files_among(checkpoint, reader);
    LooseFiles loose = read_known_files(files, reader, checkpoint);
    checkpoint.sets = group_into_sets(std::move(loose), checkpoint.config(), reader);
    checkpoint.self_contained = read_self_contained(files, reader);
    scan_distributed(reader, checkpoint);
    note_companion(checkpoint, reader);
    read_other_files(files, reader, found);
    note_components(checkpoint, reader);
    found.is_component = !checkpoint.has(Part::tokenizer) && has_components(source, parent_of(found.resolved_path));
    note_owner(checkpoint, reader);
    note_numbered_shards(checkpoint, reader);
    note_exported_subfolders(checkpoint, reader);
    note_training_state(checkpoint);
    read_trainer_state(source, found);
  } else if (read_lone_self_contained(reader, checkpoint)) {
    // Nothing beside it belongs to its model.
  } else if (const auto format = name_tables().unread_format(lone_file)) {
    found.unread_files[lone_file] = *format;
  } else if (name_tables().is_training_state(lone_file) && !has(lone_file, "model")) {
    read_other_files({lone_file}, reader, found);
  } else {
    read_lone_weights(reader, checkpoint);
  }
  found.is_part_of_save = is_part_of_save(checkpoint, source);
  distrust_failed_mappings(checkpoint);
  // A file that was read after all speaks for itself.
  std::erase_if(found.other_defects, [&](const auto& entry) {
    return found.listing.contains(entry.first) && !entry.first.starts_with("latest");
  });
  int id = 0;
  for (auto* sets : {&checkpoint.sets, &checkpoint.self_contained}) {
    for (WeightSet& set : *sets) set.id = id++;
  }
  return checkpoint;
}

bool is_checkpoint(const Checkpoint& checkpoint) {
  const JsonFile* config = checkpoint.json_file(config_name());
  const bool is_broken = config != nullptr && !config->parses() && checkpoint.has(Part::generation);
  const auto is_known = [](const SentenceModule& module) { return module.needs() != nullptr; };
  return !checkpoint.all_sets().empty() || !checkpoint.folder->other_pickles.empty() ||
         !checkpoint.folder->unread_files.empty() || checkpoint.expects_weights() || is_broken ||
         checkpoint.json_files.contains(pipeline_index_name) || !checkpoint.folder->components.empty() ||
         contains(checkpoint.folder->training.names, incomplete_save_marker) ||
         std::ranges::any_of(listed_modules(checkpoint), is_known) ||
         checkpoint.folder->backups.has_unfinished_repair || !checkpoint.folder->listing_error.empty() ||
         !checkpoint.folder->other_defects.empty() ||
         (checkpoint.folder->staged && !checkpoint.folder->staged->removed_weights.empty());
}

bool has_components(const Source& source, const std::string& folder) {
  return source.status(join_path(folder, pipeline_index_name)).exists() ||
         source.status(join_path(folder, module_list_name)).exists();
}

bool suggests_checkpoint(std::string_view name) {
  const NameTables& names = name_tables();
  return !is_mac_companion(name) &&
         (parse_weight_name(name) || name.ends_with(".safetensors") || names.pickle_files.match(name) ||
          names.is_training_state(name) || names.unread_format(name) || is_self_contained_name(name) ||
          name.starts_with("global_step") || suggests_rank_folder(name) ||
          is_one_of(name, {config_name(), config_name(Library::peft), pipeline_index_name, module_list_name,
                           router_config_name, config_name(Library::mistral), "model.bin", ".cache"}));
}

}  // namespace ckpt_doctor
