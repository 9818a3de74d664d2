#include "analysis/context/audits.hpp"

#include <nlohmann/json.hpp>

#include "analysis/context/cache.hpp"
#include "analysis/loaders/loaders.hpp"
#include "analysis/loaders/name_tables.hpp"
#include "analysis/loaders/sentence_modules.hpp"
#include "formats/json/json.hpp"
#include "formats/json/json_edit.hpp"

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

using architecture::StoredTensors;

SetAudits& audits_of(const Context& context, const WeightSet& set) {
  return context.cache().audits.try_emplace(set.id, context.tensors(set)).first->second;
}

StoredTensors stored_as(const Context& context, const WeightSet& set, const Strings& names) {
  const std::vector<const Tensor*>& all = context.tensors(set).all();
  std::vector<const Tensor*> kept;
  std::vector<std::string_view> kept_names;
  for (std::size_t i = 0; i < all.size(); ++i) {
    if (names[i].empty()) continue;
    kept.push_back(all[i]);
    kept_names.emplace_back(names[i]);
  }
  return StoredTensors(std::move(kept), std::move(kept_names));
}

Audit undecided(std::string reason) { return {.undecided = std::move(reason)}; }

// A pipeline may take a component's class from the code beside it, under the name of one of diffusers' own.
Audit audit_component(const Context& context, const Json& config, StoredTensors& stored) {
  Audit audit = architecture::audit_diffusers(config, stored);
  const bool fits = audit.missing.empty() && audit.misshapen.empty() && audit.unexpected_count() == 0;
  const auto defines_class = [&](const auto& file) {
    return file.first.ends_with(".py") && has(file.second->bytes.view(), "class " + audit.class_name);
  };
  if ((fits && is_decided(audit)) || std::ranges::none_of(context.checkpoint.folder->raw_files, defines_class))
    return audit;
  return undecided(audit.class_name + " may be defined by the folder's own code");
}

Audit run_audit(const Context& context, const Json& config, const WeightSet& set, StoredTensors& stored,
                Version version) {
  if (const auto& owner = context.checkpoint.folder->owner; owner && !owner->builds_from_config)
    return undecided(fmt::format("ckpt-doctor does not know what {} needs", owner->name));
  if (set.library == Library::diffusers && context.checkpoint.describes(Library::diffusers))
    return audit_component(context, config, stored);
  if (set.library != Library::transformers || !context.checkpoint.describes(Library::transformers))
    return undecided("no config.json names a model of transformers or diffusers");
  const auto real_class = class_behind_wrapper(config);
  if (!real_class) {
    Audit audit = architecture::audit(config, stored, version);
    if (audit.missing.empty() || !is_loaded_without_head(context.checkpoint))
      return unless_of_another_framework(std::move(audit), set);
  }
  Json unwrapped = config;
  unwrapped.erase("architectures");
  if (real_class && !real_class->empty()) unwrapped["architectures"] = Json::array({*real_class});
  return architecture::audit(unwrapped, stored, version);
}

}  // namespace

std::string_view name_of(Version version) {
  return version == Version::transformers4 ? "transformers 4" : "transformers 5";
}

std::optional<std::string> class_behind_wrapper(const Json& config) {
  const std::string name = class_named_in(config);
  if (contains(name_tables().wrapper_classes, name) || name.starts_with("PeftModel")) return "";
  // FSDP2 subclasses the model under this name.
  constexpr std::string_view prefix = "FSDP";
  const bool is_subclass = name.starts_with(prefix) && architecture::is_known_class(name.substr(prefix.size()));
  return is_subclass ? std::optional(name.substr(prefix.size())) : std::nullopt;
}

Version writer_version(const Context& context) {
  const Json& config = context.checkpoint.config();
  const std::string version = json::find_string(config, "/transformers_version").value_or("");
  if (parse_number(first_segment(version)).value_or(0) >= 5) return Version::transformers5;
  // A model that came out before its class was released states whichever version its makers had patched.
  const std::string name = class_named_in(config);
  const bool needs_5 = !architecture::is_known_class(name, Version::transformers4) &&
                       architecture::is_known_class(name, Version::transformers5) &&
                       !architecture::names_remote_model(config);
  return needs_5 ? Version::transformers5 : Version::transformers4;
}

Version other_version(const Context& context) {
  return writer_version(context) == Version::transformers4 ? Version::transformers5 : Version::transformers4;
}

bool is_named_target(const Context& context, Version version) {
  const auto is_named = [&](const Loader& loader) {
    return loader.transformers_major == (version == Version::transformers4 ? 4 : 5) &&
           contains(context.settings.targets, loader.id);
  };
  return std::any_of(all_loaders().begin(), all_loaders().end(), is_named);
}

bool must_work(const Context& context, Version version) {
  return version == writer_version(context) || is_named_target(context, version);
}

const Audit& audit_of(const Context& context, const WeightSet& set, std::optional<Version> version) {
  SetAudits& audits = audits_of(context, set);
  if (set.library != Library::transformers) version = Version::transformers4;  // the others have only one
  if (!version) version = writer_version(context);
  std::optional<Audit>& audit = audits.by_version.at(static_cast<std::size_t>(*version));
  if (!audit) audit = run_audit(context, context.checkpoint.config(), set, audits.stored, *version);
  return *audit;
}

const Audit& nearest_audit(const Context& context, const WeightSet& set) {
  const Audit& own = audit_of(context, set);
  const auto& owner = context.checkpoint.folder->owner;
  const bool is_foreign =
      (owner && !owner->builds_from_config) || (!set.files.empty() && set.files[0].declares_other_framework());
  if (is_decided(own) || is_foreign || set.library != Library::transformers) return own;
  auto& audits = context.cache().nearest_audits;
  if (!audits.contains(set.id))
    audits[set.id] = architecture::audit_nearest(context.checkpoint.config(), audits_of(context, set).stored);
  return audits.at(set.id);
}

Audit audit_renamed(const Context& context, const WeightSet& set, const Strings& names,
                    std::optional<Version> version) {
  StoredTensors stored = stored_as(context, set, names);
  return run_audit(context, context.checkpoint.config(), set, stored, version.value_or(writer_version(context)));
}

Audit audit_by_model_type(const Context& context, const WeightSet& set, const Strings& names) {
  Json config = context.checkpoint.config();
  config.erase("architectures");
  StoredTensors stored = stored_as(context, set, names);
  return run_audit(context, config, set, stored, writer_version(context));
}

Audit audit_with(const Context& context, const WeightSet& set, const edit::SetJson& change) {
  const std::string_view text = context.checkpoint.json_file(change.file)->text->view();
  const JsonFile changed = json::parsed(json::with_member(text, change.pointer, change.value));
  return run_audit(context, *changed.value, set, audits_of(context, set).stored, writer_version(context));
}

}  // namespace ckpt_doctor
