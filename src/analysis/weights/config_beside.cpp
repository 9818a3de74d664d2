#include "analysis/weights/config_beside.hpp"

namespace ckpt_doctor::rules {

bool is_lightnings(const WeightFile& file) {
  return file.pickle && contains(file.pickle->siblings, "pytorch-lightning_version");
}

std::optional<Checkpoint> with_config_beside(const Checkpoint& checkpoint, const WeightSet& lone) {
  if (!checkpoint.folder->config_beside || checkpoint.folder->lone_library == Library::peft ||
      lone.library != Library::none)
    return std::nullopt;
  Checkpoint model;
  model.json_files.emplace(config_name(), *checkpoint.folder->config_beside);
  model.sets.push_back(lone);
  model.sets[0].library = checkpoint.folder->lone_library;
  return model;
}

std::optional<UnwrappedNames> names_for_config_beside(const Context& context, const WeightSet& lone) {
  const auto model = with_config_beside(context.checkpoint, lone);
  if (!model) return std::nullopt;
  const Context as_model(*model, context.settings);
  const WeightSet& set = model->sets[0];
  if (!fits_once_unwrapped(as_model, set)) return std::nullopt;
  UnwrappedNames unwrapped = unwrapped_names(as_model, set);
  if (!is_lightnings(lone.files.at(0)) || unwrapped.names != names_of(set.tensors())) return unwrapped;
  // transformers 5 puts up with one `model.` too many, and other loaders do not.
  Strings inner;
  for (const std::string& name : unwrapped.names) inner.push_back(name.substr(name.find('.') + 1));
  const Audit audit = audit_renamed(as_model, set, inner);
  const bool is_as_good =
      is_complete(audit) && audit.misshapen.empty() && audit.matched >= audit_of(as_model, set).matched;
  return is_as_good ? UnwrappedNames{inner} : unwrapped;
}

Strings files_to_take_along(const Context& context, const WeightSet& lone) {
  Strings files;
  if (!names_for_config_beside(context, lone)) return files;
  for (const std::string& name : context.checkpoint.folder->entries) {
    const auto other = part_of(name);
    if (other && other->part != Part::pipeline && other->part != Part::code && other->part != Part::card &&
        name != config_name(Library::peft))
      files.push_back(name);
  }
  return files;
}

}  // namespace ckpt_doctor::rules
