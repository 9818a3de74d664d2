#include "api/upload_gaps.hpp"

#include <nlohmann/json.hpp>

#include "analysis/loaders/name_tables.hpp"
#include "base/limits.hpp"
#include "base/wording.hpp"
#include "formats/json/json.hpp"
#include "report/commands.hpp"
#include "rules/registry.hpp"
#include "scan/backup_folder.hpp"
#include "scan/scan.hpp"
#include "write/model_files.hpp"

namespace ckpt_doctor {
namespace {

// A file as the checkpoint that it belongs to names it.
struct PlacedFile {
  std::string folder;
  std::string name;

  explicit PlacedFile(const std::string& path) : folder(folder_in(path)) {
    if (base_name(folder) == template_folder_name) folder = folder_in(folder);
    name = path.substr(folder.empty() ? 0 : folder.size() + 1);
  }

  [[nodiscard]] bool is_weights() const {
    const bool is_container =
        name.ends_with(".safetensors") || is_self_contained_name(name) || name_tables().unread_format(name);
    return parse_weight_name(name) || (is_container && !name_tables().is_training_state(name));
  }
  [[nodiscard]] bool holds_values() const { return is_weights() && !name.ends_with(".json"); }
  [[nodiscard]] bool is_part(std::initializer_list<Part> but = {}) const {
    const auto file = part_of(name);
    return file && !contains(but, file->part);
  }
};

class GapSearch {
 public:
  GapSearch(const UploadContents& contents, const Source& repository) : contents_(contents), repository_(repository) {
    for (const std::string& path : contents.sent) {
      const PlacedFile file(path);
      if (file.holds_values()) with_weights_.insert(file.folder);
      if (file.is_weights() || file.is_part({Part::card, Part::code})) with_model_files_.insert(file.folder);
    }
  }

  std::multimap<std::string, ReportedFinding> run(const Source& result) && {
    add_withheld();
    add_overwritten_templates(result);
    add_mixed_sets(result);
    add_unfinished_repairs();
    return std::move(gaps_);
  }

 private:
  Problem& add(Concern concern, Severity severity, const std::string& folder, const std::string& file) {
    return gaps_.emplace(folder, ReportedFinding{{rule_for(concern), severity, file}})->second;
  }

  void add_withheld() {
    std::map<std::tuple<std::string, Severity, std::string>, Strings> groups;
    for (const auto& [path, why] : contents_.withheld) {
      const PlacedFile file(path);
      if (const auto severity = severity_of(path, file)) groups[{file.folder, *severity, why}].push_back(file.name);
    }
    for (const auto& [key, names] : groups) {
      const auto& [folder, severity, why] = key;
      Problem& finding = add(Concern::withheld_file, severity, folder, names[0]);
      finding.message = fmt::format("the upload leaves out {}, because {}", listing(folded_files(names)), why);
      finding.details = {"hf upload succeeds all the same, and any older file of such a name stays."};
      if (severity != Severity::note)
        finding.help = "what belongs to the model must be a real file or folder that .gitignore does not hide";
    }
  }

  // The template is the one thing that an older settings file often holds and a newer one does not.
  void add_overwritten_templates(const Source& result) {
    for (const std::string& path : contents_.sent) {
      const PlacedFile file(path);
      if (!is_one_of(file.name, {tokenizer_config_name, processor_config_name}) || !holds_template(path) ||
          scan_checkpoint(result, contents_.remote_path(file.folder)).has(Part::chat_template))
        continue;
      Problem& finding = add(Concern::lost_template, Severity::warning, file.folder, file.name);
      finding.message =
          fmt::format("the upload overwrites {}, which holds the repository's only chat template", file.name);
      finding.help =
          "if this is a chat model, save that template as chat_template.jinja in " + contents_.local_path(file.folder);
    }
  }

  // Shards of two saves have the same names and shapes, so no rule can tell them apart.
  void add_mixed_sets(const Source& result) {
    for (const std::string& folder : with_weights_) {
      const Checkpoint checkpoint = scan_checkpoint(result, contents_.remote_path(folder));
      for (const std::vector<WeightSet>* sets : {&checkpoint.sets, &checkpoint.self_contained}) {
        for (const WeightSet& set : *sets) {
          const Strings old = old_shards_of(set, folder);
          if (old.empty()) continue;
          // Without its index, a shard is more likely sent alone on purpose.
          const bool is_patch = set.index && !contents_.sent.contains(join_path(folder, set.index->json.name));
          Problem& finding = add(Concern::mixed_shards, is_patch ? Severity::warning : Severity::error, folder, old[0]);
          finding.message = fmt::format("{} lacks {}, so your shards would load together with older ones",
                                        contents_.local_path(folder), listing(old));
          finding.help = "upload all shards of the save; hf does not send again those that have not changed";
        }
      }
    }
  }

  // The record of a repair is never uploaded, so the rules do not see it.
  void add_unfinished_repairs() {
    std::set<std::string> folders{""};
    for (const std::string& path : contents_.sent) folders.insert(folder_in(path));
    for (const std::string& folder : folders) {
      const std::string path = contents_.local_path(folder);
      if (!BackupFolder(local_disk(), path).summary().has_begun_moving) continue;
      Problem& finding = add(Concern::half_moved_files, Severity::error, folder, ".");
      finding.message = fmt::format("a repair of {} was interrupted, so the upload may mix old and new files", path);
      finding.help = fmt::format("ckpt-doctor check {} --fix completes it", shell_path(path));
    }
  }

  // Those that the repository would add to a set of which the upload brings a part.
  [[nodiscard]] Strings old_shards_of(const WeightSet& set, const std::string& folder) const {
    Strings old;
    bool has_new = false;
    for (const WeightFile& file : set.files) {
      const std::string path = join_path(folder, file.name);
      has_new = has_new || contents_.sent.contains(path);
      if (file.file && !contents_.sent.contains(path) && !contents_.withheld.contains(path)) old.push_back(file.name);
    }
    return has_new ? old : Strings();
  }

  [[nodiscard]] bool holds_template(const std::string& path) const {
    const FileStatus status = repository_.status(contents_.remote_path(path));
    if (status.type != FileType::regular || status.size > limits::json_size.most) return false;
    JsonFile old;
    defect_while([&] { old = json::parsed(read_whole_file(repository_, contents_.remote_path(path))); });
    return old.parses() && json::is_truthy(json::find(*old.value, "/chat_template"));
  }

  bool is_component(const std::string& path) {
    const std::string above = contents_.local_path(folder_in(path));
    const auto [known, is_new] = components_.try_emplace(above);
    if (is_new && has_components(local_disk(), above))
      known->second = scan_checkpoint(local_disk(), above).folder->components;
    return contains(known->second, base_name(path));
  }

  // To hide a whole folder, such as checkpoint-500, is the user's choice, unless the model is in it.
  bool is_meant_to_arrive(const std::string& folder) {
    return folder.empty() || with_weights_.empty() || with_model_files_.contains(folder) ||
           (is_component(folder) && is_meant_to_arrive(folder_in(folder)));
  }

  [[nodiscard]] bool is_there_already(const std::string& path) const {
    const FileStatus ours = local_disk().status(contents_.local_path(path));
    const FileStatus theirs = repository_.status(contents_.remote_path(path));
    return ours.type == FileType::regular && theirs.type == ours.type && theirs.size == ours.size &&
           ours.size <= limits::json_size.most &&
           read_whole_file(local_disk(), contents_.local_path(path)) ==
               read_whole_file(repository_, contents_.remote_path(path));
  }

  // An older file that stays in place of ours makes another model. So does an upload that sends no weights.
  std::optional<Severity> severity_of(const std::string& path, const PlacedFile& file) {
    const bool is_needed_folder = file.name == template_folder_name || is_component(path);
    if ((!is_needed_folder && !file.is_weights() && !file.is_part({Part::card})) || !is_meant_to_arrive(file.folder) ||
        is_there_already(path))
      return std::nullopt;
    if (is_needed_folder || repository_.status(contents_.remote_path(path)).exists()) return Severity::error;
    if (file.is_weights()) return with_weights_.contains(file.folder) ? Severity::note : Severity::error;
    // The rules know which code the model needs.
    return file.is_part({Part::code}) ? Severity::warning : Severity::note;
  }

  const UploadContents& contents_;
  const Source& repository_;
  std::set<std::string> with_weights_;  // folders from which such files are sent
  std::set<std::string> with_model_files_;
  std::map<std::string, Strings> components_;  // by local folder
  std::multimap<std::string, ReportedFinding> gaps_;
};

bool is_expected_in_repository(const PlacedFile& file) {
  return file.is_weights() || role_of_name(file.name) != FileRole::none || file.name == ".gitignore";
}

}  // namespace

std::multimap<std::string, ReportedFinding> gaps_in_upload(const UploadContents& contents, const Source& repository,
                                                           const Source& result) {
  return GapSearch(contents, repository).run(result);
}

Strings models_left_out(const UploadContents& contents) {
  std::set<std::string> folders;
  for (const auto& [path, why] : contents.withheld) {
    if (const PlacedFile file(path); file.holds_values() && !file.folder.empty()) folders.insert(file.folder);
  }
  for (const std::string& path : contents.sent) {
    if (const PlacedFile file(path); file.holds_values()) folders.erase(file.folder);
  }
  return {folders.begin(), folders.end()};
}

Strings extras_in_upload(const UploadContents& contents) {
  std::set<std::string> with_model;
  Strings extras;
  for (const std::string& path : contents.sent) {
    const PlacedFile file(path);
    if (is_expected_in_repository(file)) {
      with_model.insert(top_of(path));
    } else if (!file.is_part()) {
      extras.push_back(path);
    }
  }
  for (std::string& path : extras) {
    if (has(path, "/") && !with_model.contains(top_of(path))) path = top_of(path) + "/";
  }
  extras.erase(std::unique(extras.begin(), extras.end()), extras.end());
  return extras;
}

}  // namespace ckpt_doctor
