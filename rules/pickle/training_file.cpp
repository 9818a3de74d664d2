#include "rules/pickle/training_file.hpp"

#include "analysis/weights/config_beside.hpp"
#include "analysis/weights/rewriting.hpp"
#include "analysis/weights/unwrapping.hpp"

namespace ckpt_doctor::rules {

void check_whole_model(const Context& context, const WeightSet& lone, Findings& findings) {
  const auto model = with_config_beside(context.checkpoint, lone);
  const bool is_shard = !context.checkpoint.folder->shard_beside.empty();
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
  const Strings& entries = context.checkpoint.folder->entries;
  // Beside the whole model, runs save parts of it on purpose.
  const bool is_extra = std::any_of(entries.begin(), entries.end(), parse_weight_name);
  Finding& finding =
      findings.add(is_extra ? Severity::warning : Severity::error, lone.name(),
                   "{} holds only a part of the {} that config.json describes", lone.name(), audit.class_name);
  for (const architecture::Missing& missing : audit.missing) finding.tensors.push_back(missing.name);
  finding.details = {"It lacks " + summarize_lost(finding.tensors, as_model.tensors(model->sets[0]))};
  if (!is_extra) finding.help = "if it is one of several numbered shards, name their folder, and --fix gathers them";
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
  if (10 * static_cast<std::size_t>(std::ranges::count_if(file.tensors, has_start)) < 9 * file.tensors.size()) return;
  Finding& finding =
      findings.add(Severity::warning, file.name,
                   "the names keep `{}` from the Lightning module, so from_pretrained would not find them", start);
  finding.details = {context.checkpoint.folder->config_beside
                         ? "They do not fit the config.json beside the file, with that prefix or without it."
                         : "Only the model's config.json can show which names it wants, and there is none."};
  finding.help = fmt::format(
      "put the model's config.json beside {}; one --fix --output DIR then writes a folder that loads", file.name);
}

}  // namespace ckpt_doctor::rules
