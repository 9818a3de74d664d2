#include "api/originals.hpp"

#include "api/merge_plan.hpp"
#include "api/merged_folder.hpp"
#include "engine/diagnose.hpp"
#include "engine/edits.hpp"
#include "formats/readers.hpp"
#include "rules/registry.hpp"
#include "scan/discover.hpp"
#include "scan/scan.hpp"
#include "source/local_disk.hpp"

namespace ckpt_doctor {
namespace {

Checkpoint checkpoint_at(const Source& source, const std::string& path) {
  if (folder_of(source, path) == path) return scan_checkpoint(source, path);
  std::optional<Checkpoint> found;
  const auto take = [&](Checkpoint checkpoint, Placement /*placement*/) {
    found = std::move(checkpoint);
    return [] {};
  };
  discover(source, path, {take});
  if (!found) fail("there are no weights in {}", path);
  return std::move(*found);
}

// A file stands for the set that it belongs to, and a folder for what its loader would take, or else its rank files.
const WeightSet* chosen_set(const Checkpoint& checkpoint, const std::string& file) {
  for (const Library library : all_libraries) {
    if (const WeightSet* set = file.empty() ? primary_set(checkpoint, library) : nullptr) return set;
  }
  for (const WeightSet& set : checkpoint.sets) {
    if (file.empty() ? set.distribution || checkpoint.sets.size() == 1 : set.holds_file(file)) return &set;
  }
  const auto is_meant = [&](const WeightSet* set) {
    return set->is_self_contained && (file.empty() ? !model_of(*set)->is_companion : set->holds_file(file));
  };
  const std::vector<const WeightSet*> models = filtered(checkpoint.all_sets(), is_meant);
  return models.size() == 1 ? models[0] : nullptr;
}

std::string obstacle_to_reading(const WeightSet& set) {
  if (set.files.empty()) return "its index is broken";
  for (const WeightFile& file : set.files) {
    if (!file.is_intact()) return file.name + " " + file.defects.back().message;
    if (!file.opaque().empty()) return file.name + " holds " + file.opaque()[0].what;
  }
  if (!set.distribution) return "";
  if (!set.distribution->missing_files.empty()) return "it lacks " + listing(set.distribution->missing_files);
  return set.distribution->refusal;
}

// A trainer's own names and layouts become those of transformers. Its values keep their precision.
std::optional<Checkpoint> converted(const Checkpoint& checkpoint, std::string& obstacle) {
  Settings settings{.targets = {"transformers5"}, .unsafe_fixes = true};
  // Only the weights are wanted as a repair would leave them.
  for (const Rule& rule : all_rules()) {
    if (rule.stage >= Stage::text) settings.ignore.emplace_back(rule.name);
  }
  Diagnosis diagnosis = diagnose(checkpoint, settings, all_rules());
  if (diagnosis.repaired) {
    for (WeightSet& set : diagnosis.repaired->checkpoint.sets) {
      for (WeightFile& file : set.files) {
        for (Tensor& tensor : file.tensors.edit()) tensor.dtype = tensor.stored_dtype;
      }
    }
    return std::move(diagnosis.repaired->checkpoint);
  }
  for (const ReportedFinding& finding : diagnosis.report.findings) {
    if (finding.blocks_repair && !finding.fix && obstacle.empty())
      obstacle = finding.details.empty() ? finding.message : finding.details.back();
  }
  if (obstacle.ends_with('.')) obstacle.pop_back();
  return std::nullopt;
}

}  // namespace

Original model_at(const Source& source, const std::string& path, std::string_view verb) {
  Checkpoint checkpoint = checkpoint_at(source, path);
  const WeightSet* set = chosen_set(checkpoint, folder_of(source, path) == path ? "" : path);
  std::string obstacle = set != nullptr ? obstacle_to_reading(*set) : "";
  if (obstacle.empty() && (set != nullptr ? set->distribution.has_value() : !checkpoint.folder->shard_series.empty())) {
    const bool needs_map = set == nullptr || !set->distribution.value().dialect.name.empty() ||
                           !set->distribution.value().replicas.empty();
    std::string refusal;
    if (auto repaired = converted(checkpoint, refusal)) {
      set = chosen_set(checkpoint = std::move(*repaired), "");
    } else if (needs_map) {
      obstacle = refusal;
    }
  }
  if (!obstacle.empty()) fail("{} {}: {}", verb, path, obstacle);
  if (set == nullptr) fail("{} holds no one set of weights; name a weight file, or a component's folder", path);
  const int id = set->id;
  return {path, std::make_shared<const Checkpoint>(std::move(checkpoint)), id};
}

const WeightSet& weights_of(const Original& original) {
  const std::vector<const WeightSet*> sets = original.checkpoint->all_sets();
  return **std::ranges::find(sets, original.set, &WeightSet::id);
}

Originals::Originals(const std::string& named, Bases& bases) {
  if (named.empty()) return;
  try {
    place_ = place_of(local_disk(), named);
  } catch (const Error& error) {
    fail("--source {}", error.what());
  }
  const Source& source = *place_->source;
  whole_.path = place_->path;
  if (source.status(join_path(place_->path, pipeline_index_name)).exists()) return;  // only its components have weights
  whole_ = model_at(source, place_->path, "cannot read --source");
  if (weights_of(whole_).library == Library::mistral) {
    if (std::string obstacle; auto repaired = converted(*whole_.checkpoint, obstacle)) {
      whole_.set = primary_set(*repaired, Library::transformers)->id;
      whole_.checkpoint = std::make_shared<const Checkpoint>(std::move(*repaired));
    } else {
      fail("cannot read --source {}: {}", place_->path, obstacle);
    }
  }
  if (weights_of(whole_).library != Library::peft) {
    if (const Base base = bases.base_of(*whole_.checkpoint, place_->is_local()); base.is_named)
      whole_.base = base.checkpoint;
    return;
  }

  adapter_ = whole_;
  const Checkpoint& adapter = *adapter_->checkpoint;
  const Settings settings{.base = bases.base_of(adapter, place_->is_local()), .dtype = DType::f32};
  try {
    if (!settings.base.obstacle.empty())
      fail("{} is an adapter, and needs its base: {}", place_->path, settings.base.obstacle);
    Draft merged = merged_folder(*settings.base.checkpoint, adapter).draft;
    for (const Edit& edit : plan_merge_into(merged.checkpoint, adapter, settings).merge.edits) apply_edit(merged, edit);
    const int id = merged.checkpoint.sets[0].id;
    whole_ = {place_->path, std::make_shared<const Checkpoint>(std::move(merged.checkpoint)), id,
              settings.base.checkpoint, true};
  } catch (const Error& error) {
    obstacle_to_merge_ = error.what();  // another adapter can still be compared with it
  }
}

std::optional<Original> Originals::of(const Checkpoint& checkpoint) {
  if (!place_) return std::nullopt;
  if (adapter_ && primary_set(checkpoint, Library::transformers) == nullptr && checkpoint.has_config(Library::peft) &&
      checkpoint.self_contained.empty())
    return adapter_;
  if (!obstacle_to_merge_.empty()) fail("--source {}", obstacle_to_merge_);
  const std::string name(base_name(checkpoint.folder->path));
  const std::string path = join_path(place_->path, name);
  const bool has_components = !whole_.checkpoint || !whole_.checkpoint->folder->components.empty();
  if (!checkpoint.folder->is_component || !has_components || checkpoint.sets.empty()) return whole_;
  const std::lock_guard lock(mutex_);
  if (!components_.contains(name))
    components_[name] = place_->source->status(path).exists() ? model_at(*place_->source, path, "cannot read --source")
                                                              : Original{path};
  return components_.at(name);
}

bool Originals::is_part_of_source(const Checkpoint& checkpoint) const {
  if (!place_ || !place_->is_local()) return false;
  const Folder& folder = *checkpoint.folder;
  const std::string source = resolved_path(folder_of(local_disk(), place_->path));
  if (whole_.is_adapter && whole_.base->folder->resolved_path == folder.resolved_path && folder.lone_file.empty())
    return true;
  if (folder.is_component && parent_of(folder.resolved_path) == source) return true;
  return folder.resolved_path == source &&
         (folder.lone_file.empty() || !whole_.checkpoint || weights_of(whole_).holds_file(folder.lone_file));
}

}  // namespace ckpt_doctor
