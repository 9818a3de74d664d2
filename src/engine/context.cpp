#include "ckpt_doctor/engine/context.hpp"

#include <array>
#include <nlohmann/json.hpp>

#include "ckpt_doctor/formats/json.hpp"
#include "ckpt_doctor/formats/json_edit.hpp"
#include "ckpt_doctor/io/parallel.hpp"
#include "ckpt_doctor/loaders/name_tables.hpp"
#include "ckpt_doctor/values/compare.hpp"

namespace ckpt_doctor {

namespace {

// The table has PyTorch's names and shapes. A header that names Flax or TensorFlow is believed unless those fit.
Audit unless_of_another_framework(Audit audit, const WeightSet& set) {
  if (audit.missing.empty() || set.files.empty() || !set.files[0].declares_other_framework()) return audit;
  Audit none;
  none.class_name = audit.class_name;
  none.undecided = fmt::format("they are laid out for {}", set.files[0].metadata.value().at("format"));
  return none;
}

// sentence-transformers pools the output of the base model, whichever class the config names.
bool is_loaded_without_head(const Checkpoint& checkpoint) {
  const JsonFile* modules = checkpoint.json_file("modules.json");
  return modules != nullptr && modules->value && json::find_string(*modules->value, "/0/path") == "" &&
         json::find_string(*modules->value, "/0/type").value_or("").ends_with(".Transformer") &&
         json::find_string(*modules->value, "/1/type").value_or("").ends_with(".Pooling");
}

}  // namespace

std::string_view name_of(Version version) {
  return version == Version::transformers4 ? "transformers 4" : "transformers 5";
}

std::optional<std::string> class_behind_wrapper(const Json& config) {
  const std::string name = json::find_string(config, "/architectures/0").value_or("");
  if (contains(name_tables().wrapper_classes, name) || name.starts_with("PeftModel")) return "";
  // FSDP2 subclasses the model under this name.
  constexpr std::string_view prefix = "FSDP";
  const bool is_subclass = name.starts_with(prefix) && architecture::is_known_class(name.substr(prefix.size()));
  return is_subclass ? std::optional(name.substr(prefix.size())) : std::nullopt;
}

std::vector<const WeightSet*> Context::primary_sets() const {
  std::vector<const WeightSet*> sets;
  for (const Family family : all_families) {
    if (family == Family::mistral && !sets.empty()) continue;
    if (const WeightSet* set = primary_set(checkpoint, family)) sets.push_back(set);
  }
  return sets;
}

const WeightSet* Context::model() const {
  const WeightSet* set = primary_set(checkpoint, Family::transformers);
  return set != nullptr && set->is_intact() ? set : nullptr;
}

bool Context::is_target(const Loader& loader) const {
  return loader.is_default || contains(options.targets, loader.id);
}

Audience Context::readers(const WeightSet& set) const {
  return readers(set, [](const Loader& /*loader*/) { return true; });
}

Audience Context::readers(const WeightSet& set, const std::function<bool(const Loader&)>& is_affected) const {
  // A variant or a lone file is loaded on request, by the same code as the default names.
  const bool is_requested =
      (!set.variant.empty() || set.family == Family::standalone) && primary_set(checkpoint, set.family) == &set;
  const Family family = set.family == Family::standalone ? Family::transformers : set.family;
  Audience audience;
  for (const Loader& loader : all_loaders()) {
    const bool reads_it =
        loader.pick(checkpoint) == &set || (is_requested && is_target(loader) && contains(loader.families, family));
    if (!reads_it || !is_affected(loader)) continue;
    // No loader finds a lone file by itself, so for such a file only the targets that the user names count.
    const bool is_wanted = set.family == Family::standalone ? contains(options.targets, loader.id) : is_target(loader);
    audience.has_target = audience.has_target || is_wanted;
    const auto is_newer_release = [&](const std::string& name) { return loader.name.starts_with(name); };
    if (std::none_of(audience.names.begin(), audience.names.end(), is_newer_release))
      audience.names.push_back(loader.name);
  }
  return audience;
}

Audience Context::refusing(const WeightSet& set, std::string_view trait) const {
  return readers(set, [&](const Loader& loader) { return contains(loader.refuses, trait); });
}

Audience Context::merging(const WeightSet& set, std::string_view file) const {
  return readers(set, [&](const Loader& loader) {
    return set.layout != Layout::indexed && loader.globs(file, set.final_encoding()) && !set.holds_file(file);
  });
}

Severity Context::severity_of_damage(const WeightSet& set) const {
  const auto primary = primary_sets();
  const bool is_only_hope = set.family == Family::standalone || set.family == Family::mistral
                                ? primary.empty()
                                : primary_set(checkpoint, set.family) == nullptr;
  return contains(primary, &set) || is_only_hope || readers(set).has_target ? Severity::error : Severity::warning;
}

const TensorLookup& Context::tensors(const WeightSet& set) const {
  const auto known = lookups_.find(set.id);
  return known != lookups_.end() ? known->second : lookups_.try_emplace(set.id, set.tensors()).first->second;
}

Version Context::writer() const {
  const std::string version = json::find_string(checkpoint.config(), "/transformers_version").value_or("");
  return parse_number(first_segment(version)).value_or(0) >= 5 ? Version::transformers5 : Version::transformers4;
}

Version Context::other_version() const {
  return writer() == Version::transformers4 ? Version::transformers5 : Version::transformers4;
}

bool Context::counts(Version version) const {
  const auto names_it = [&](const std::string& target) {
    return target.starts_with(version == Version::transformers4 ? "transformers4" : "transformers5");
  };
  return version == writer() || std::any_of(options.targets.begin(), options.targets.end(), names_it);
}

const Audit& Context::audit(const WeightSet& set, Version version) const {
  if (!audits_.contains({set.id, version})) {
    static_cast<void>(tensors(set));  // built here, so that the threads only read it
    constexpr std::array versions{Version::transformers4, Version::transformers5};
    std::array<Audit, 2> results;
    parallel_for(versions.size(),
                 [&](std::size_t i) { results.at(i) = run_audit(checkpoint.config(), set, nullptr, versions.at(i)); });
    for (std::size_t i = 0; i < versions.size(); ++i) audits_[{set.id, versions.at(i)}] = std::move(results.at(i));
  }
  return audits_.at({set.id, version});
}

Audit Context::audit_renamed(const WeightSet& set, const Strings& names, std::optional<Version> version) const {
  return run_audit(checkpoint.config(), set, &names, version.value_or(writer()));
}

Audit Context::audit_by_model_type(const WeightSet& set, const Strings& names) const {
  Json config = checkpoint.config();
  config.erase("architectures");
  return run_audit(config, set, &names, writer());
}

Audit Context::audit_with(const WeightSet& set, const edit::SetJson& change) const {
  const JsonFile changed =
      json::parsed(json::with_member(checkpoint.json_file(change.file)->text.view(), change.pointer, change.value));
  return run_audit(*changed.value, set, nullptr, writer());
}

Audit Context::run_audit(const Json& config, const WeightSet& set, const Strings* names, Version version) const {
  if (set.family != Family::transformers || !checkpoint.describes_transformers_model()) {
    Audit none;
    none.undecided = "no config.json names a transformers model";
    return none;
  }
  const std::vector<const Tensor*>& all = tensors(set).all();
  std::vector<architecture::StoredTensor> stored;
  stored.reserve(all.size());
  for (std::size_t i = 0; i < all.size(); ++i) {
    const std::string& name = names != nullptr ? (*names)[i] : all[i]->name;
    if (names == nullptr || !name.empty()) stored.push_back({name, all[i]->shape, is_plain_float(all[i]->dtype)});
  }
  const auto real_class = class_behind_wrapper(config);
  if (!real_class) {
    Audit audit = architecture::audit(config, stored, version);
    if (audit.missing.empty() || !is_loaded_without_head(checkpoint))
      return unless_of_another_framework(std::move(audit), set);
  }
  Json unwrapped = config;
  unwrapped.erase("architectures");
  if (real_class && !real_class->empty()) unwrapped["architectures"] = Json::array({*real_class});
  return architecture::audit(unwrapped, stored, version);
}

const std::map<const WeightFile*, FileSurvey>& Context::surveys() const {
  if (surveys_) return *surveys_;
  std::vector<SurveyRequest> requests;
  for (const WeightSet& set : checkpoint.sets) {
    for (const WeightFile& file : set.files) {
      if (set.layout == Layout::distributed || !file.is_intact()) continue;
      requests.push_back({&file, file.file && checkpoint.digests.contains(file.name)});
    }
  }
  std::vector<FileSurvey> results = survey_files(requests);
  surveys_.emplace();
  for (std::size_t i = 0; i < requests.size(); ++i) (*surveys_)[requests[i].file] = std::move(results[i]);
  return *surveys_;
}

std::vector<TensorPair> Context::pairs(const WeightSet& left, const WeightSet& right) const {
  std::vector<TensorPair> found;
  const TensorLookup& others = tensors(right);
  for (const Tensor* tensor : tensors(left).all()) {
    if (const Tensor* other = others.find(tensor->name)) found.emplace_back(tensor, other);
  }
  return found;
}

bool Context::agree_in_full(const WeightSet& left, const WeightSet& right) const {
  const std::pair key(std::min(left.id, right.id), std::max(left.id, right.id));
  if (!agreements_.contains(key)) {
    const std::vector<TensorPair> shared = pairs(left, right);
    const auto shows_difference = [](const TensorPair& pair) { return samples_differ(*pair.first, *pair.second); };
    agreements_[key] =
        std::none_of(shared.begin(), shared.end(), shows_difference) && !contains(bytes_differ(shared), true);
  }
  return agreements_.at(key);
}

}  // namespace ckpt_doctor
