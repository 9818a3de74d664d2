#include "rules/pickle/training_file.hpp"

#include "rules/rewriting.hpp"
#include "rules/unwrapping.hpp"

namespace ckpt_doctor::rules {
namespace {

bool is_lightnings(const WeightFile& file) {
  return file.pickle && contains(file.pickle->siblings, "pytorch-lightning_version");
}

// The folder that the file would make with the config beside it.
std::optional<Checkpoint> with_config_beside(const Checkpoint& checkpoint, const WeightSet& lone) {
  if (!checkpoint.config_beside || checkpoint.lone_library == Library::peft || lone.library != Library::none)
    return std::nullopt;
  Checkpoint model;
  model.json_files.emplace(config_name(), *checkpoint.config_beside);
  model.sets.push_back(lone);
  model.sets[0].library = checkpoint.lone_library;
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

}  // namespace

Strings files_to_take_along(const Context& context, const WeightSet& lone) {
  Strings files;
  if (!names_for_config_beside(context, lone)) return files;
  for (const std::string& name : context.checkpoint.entries) {
    const auto other = part_of(name);
    if (other && other->part != Part::pipeline && other->part != Part::code && other->part != Part::card &&
        name != config_name(Library::peft))
      files.push_back(name);
  }
  return files;
}

void check_whole_model(const Context& context, const WeightSet& lone, Findings& findings) {
  const auto model = with_config_beside(context.checkpoint, lone);
  const bool is_shard = !context.checkpoint.shard_beside.empty();
  // A training file may hold only what was trained.
  if (!model || (!is_shard && lone.files.at(0).pickle && !lone.files[0].pickle->nested_under.empty())) return;
  const Context as_model(*model, context.settings);
  const Audit audit = audit_renamed(as_model, model->sets[0], unwrapped_names(as_model, model->sets[0]).names);
  // What a whole model may lack could still lie in the next shard.
  const auto is_needed = [&](const architecture::Missing& one) {
    return is_shard || one.absence == architecture::Absence::damage;
  };
  // With many tensors that the class has no place for, the config may well be another model's.
  if (std::ranges::none_of(audit.missing, is_needed) || audit.matched <= audit.unexpected.size()) return;
  const Strings& entries = context.checkpoint.entries;
  // Beside the whole model, runs save parts of it on purpose.
  const bool is_extra = std::any_of(entries.begin(), entries.end(), parse_weight_name);
  Finding& finding =
      findings.add(is_extra ? Severity::warning : Severity::error, lone.name(),
                   "{} holds only a part of the {} that config.json describes", lone.name(), audit.class_name);
  for (const architecture::Missing& missing : audit.missing) finding.tensors.push_back(missing.name);
  finding.details = {"It lacks " + summarize_lost(finding.tensors, as_model.tensors(model->sets[0]))};
  if (!is_extra)
    finding.help =
        "if it is one of several shards, load them all into one state dict, and save that with save_pretrained";
}

bool check_against_config_beside(const Context& context, const WeightSet& lone, Findings& findings) {
  const WeightFile& file = lone.files.at(0);
  const auto unwrapped =
      file.pickle && !file.pickle->nested_under.empty() ? names_for_config_beside(context, lone) : std::nullopt;
  const auto rename = unwrapped ? rename_to(context, lone, unwrapped->names) : std::nullopt;
  if (!unwrapped || !rename) return false;
  const Strings names = names_of(context.tensors(lone).all());
  const auto [stored, wanted] = std::mismatch(names.begin(), names.end(), unwrapped->names.begin());
  if (stored == names.end()) return true;
  Finding& finding =
      findings.add(Severity::warning, file.name, "{} holds the model of config.json under a prefix", file.name);
  finding.details = {"stored: " + *stored, "wanted: " + *wanted};
  finding.fix = renaming(context, lone, "take the prefix out of the names", {*rename});
  if (finding.fix && !unwrapped->guess.empty()) finding.fix->assume(unwrapped->guess);
  return true;
}

void check_attribute_prefix(const Context& context, const WeightSet& lone, Findings& findings) {
  const WeightFile& file = lone.files.at(0);
  if (!is_lightnings(file) || file.tensors.empty()) return;
  const std::string start = std::string(first_segment(file.tensors[file.tensors.size() / 2].name)) + ".";
  const auto has_start = [&](const Tensor& tensor) { return tensor.name.starts_with(start); };
  // A module that is the model itself has several parts of its own.
  if (10 * static_cast<std::size_t>(std::count_if(file.tensors.begin(), file.tensors.end(), has_start)) <
      9 * file.tensors.size())
    return;
  Finding& finding =
      findings.add(Severity::warning, file.name,
                   "the names keep `{}` from the Lightning module, so from_pretrained would not find them", start);
  finding.details = {context.checkpoint.config_beside
                         ? "They do not fit the config.json beside the file, with that prefix or without it."
                         : "Only the model's config.json can show which names it wants, and there is none."};
  finding.help = fmt::format(
      "put the model's config.json beside {}; one --fix --output DIR then writes a folder that loads", file.name);
}

}  // namespace ckpt_doctor::rules
