#include "rules/layout/unread_weights.hpp"

#include <nlohmann/json.hpp>

#include "analysis/context/audits.hpp"
#include "analysis/loaders/name_tables.hpp"
#include "analysis/loaders/sentence_modules.hpp"
#include "analysis/weights/rewriting.hpp"
#include "analysis/weights/soundness.hpp"
#include "analysis/weights/unwrapping.hpp"
#include "engine/edits.hpp"
#include "formats/json/json.hpp"
#include "model/file_names.hpp"

namespace ckpt_doctor::rules {
namespace {

std::vector<Library> libraries_described(const Checkpoint& checkpoint) {
  std::vector<Library> libraries{Library::peft, Library::diffusers, Library::transformers};
  std::erase_if(libraries, [&](Library library) { return !checkpoint.describes(library); });
  return libraries;
}

bool has_library(const Checkpoint& checkpoint, Library library) {
  return std::ranges::any_of(checkpoint.sets, [&](const WeightSet& set) { return set.library == library; });
}

// Many tools write configs like those of transformers and diffusers, and open files of their own choosing.
bool may_be_for_another_tool(const Checkpoint& checkpoint, const Library library) {
  const auto is_mlx = [](const WeightSet& set) {
    const auto& metadata = set.files.empty() ? std::nullopt : set.files[0].metadata;
    return metadata && metadata->contains("format") && metadata->at("format") == "mlx";
  };
  if (contains(checkpoint.folder->entries, "quantize_config.json") || std::ranges::any_of(checkpoint.sets, is_mlx))
    return true;
  if (library == Library::diffusers) return !has_library(checkpoint, Library::transformers);
  return library == Library::transformers && !checkpoint.config().contains("auto_map") &&
         !architecture::is_known_class(json::find_string(checkpoint.config(), "/architectures/0").value_or(""));
}

std::optional<Fix> adoption(const Context& context, const WeightSet& set, Library library) {
  if (!set.variant.empty() || set.layout == Layout::loose_shards || set.distribution || !flaw_of(context, set).empty())
    return std::nullopt;
  const edit::Adopt change{set.id, library};
  Draft adopted{context.checkpoint, context.pending};
  apply_edit(adopted, change);
  const Context after(adopted, context.settings);
  const bool fits = fits_once_unwrapped(after, adopted.checkpoint.sets[0]);
  if (!fits && is_decided(audit_of(after, adopted.checkpoint.sets[0]))) return std::nullopt;

  auto fix = rewriting(context, set,
                       "write it as " + format_weight_name({library, Format::safetensors, "", set.index.has_value()}),
                       {change});
  if (fix && fix->is_safe() && !context.settings.writes_elsewhere) {
    fix->guess = fmt::format("none of your code opens {} by that name", set.name());
    fix->is_safe_elsewhere = true;
  }
  if (fix && !fits) fix->assume("it holds the model that the config describes");
  return fix;
}

void check_own_library(const Context& context, Findings& findings) {
  const Checkpoint& checkpoint = context.checkpoint;
  const std::vector<Library> libraries = libraries_described(checkpoint);
  const Strings files = weight_files_in(checkpoint);
  const bool is_mistral_native =
      has_library(checkpoint, Library::mistral) && contains(checkpoint.folder->entries, config_name(Library::mistral));
  const auto finds_some = [&](const Library library) { return has_library(checkpoint, library); };
  if (libraries.empty() || files.empty() || is_mistral_native || !checkpoint.folder->unread_files.empty() ||
      checkpoint.has_gguf() || only_joins_components(checkpoint) || has_library(checkpoint, Library::peft) ||
      std::ranges::any_of(libraries, finds_some) || checkpoint.has_ranks())
    return;
  const Library library = libraries[0];
  // Full weights beside an adapter's config are a stray-adapter.
  if (library == Library::peft && has_library(checkpoint, Library::transformers)) return;

  const bool is_doubtful = may_be_for_another_tool(checkpoint, library);
  Finding& finding = findings.add(is_doubtful ? Severity::warning : Severity::error, config_name(library),
                                  "{} finds no weights: it does not look for {}", info(library).name, listing(files));
  if (files.size() == 1 && checkpoint.sets.size() == 1) finding.fix = adoption(context, checkpoint.sets[0], library);
  if (!checkpoint.sets.empty() || !checkpoint.folder->shard_series.empty()) return;
  finding.help =
      files.size() == 1
          ? fmt::format("ckpt-doctor check {} --fix --output DIR writes a pickle as {}",
                        shell_path(join_path(checkpoint.folder->path, files[0])), format_weight_name({library}))
          : "if one of them holds the whole model, run ckpt-doctor check FILE --fix --output DIR on it. If "
            "they are shards, load them all into one state dict, and save that with save_pretrained";
}

void check_unread_shards(const Context& context, Findings& findings) {
  for (const Library library : {Library::peft, Library::diffusers}) {
    const std::vector<const WeightSet*> sets = context.checkpoint.candidates(library);
    if (sets.size() != 1 || sets[0]->layout == Layout::single || !sets[0]->is_intact()) continue;
    const WeightSet& set = *sets[0];
    const bool is_adapter = library == Library::peft;
    if (!is_adapter && (set.layout != Layout::indexed || set.final_format() != Format::pickle)) continue;
    Finding& finding =
        findings.add(Severity::error, set.name(), "{} finds no weights: it does not read {}", info(library).name,
                     is_adapter ? "an adapter in shards" : "`.bin` shards unless it is told to");
    if (!flaw_of(context, set).empty()) continue;
    finding.fix =
        is_adapter ? rewriting(context, set, "join them into adapter_model.safetensors", {edit::Adopt{set.id, library}})
                   : conversion(context, set);
  }
}

void check_configured_name(const Context& context, Findings& findings) {
  const Checkpoint& checkpoint = context.checkpoint;
  for (const WeightSet& set : checkpoint.sets) {
    const std::string& name = set.name();
    if (!set.is_configured || name.ends_with(".safetensors") || name.ends_with(".safetensors.index.json")) continue;
    Finding& finding = findings.add(Severity::error, config_name(),
                                    "config.json names {} in transformers_weights, which must be safetensors", name);
    if (checkpoint.candidates(Library::transformers) == std::vector{&set})
      finding.fix =
          Fix{"remove transformers_weights", {edit::SetJson{config_name(), "/transformers_weights", std::nullopt}}};
  }
}

bool is_target_for_transformers(const Context& context, const Loader& loader) {
  return contains(context.settings.targets, loader.id) && contains(loader.libraries, Library::transformers);
}

void check_targets_against_owner(const Context& context, const OtherLibrary& owner, Findings& findings) {
  Strings lost;
  for (const Loader& loader : all_loaders()) {
    if (is_target_for_transformers(context, loader)) lost.push_back(loader.name);
  }
  if (lost.empty() || owner.is_for_component) return;
  Finding& finding = findings.add(Severity::error, owner.files.at(0), "{} {} no weights: only {} loads {}",
                                  listing(lost), lost.size() == 1 ? "finds" : "find", owner.name, listing(owner.files));
  finding.blocks_repair = false;
  finding.help = owner.help;
}

void check_named_targets(const Context& context, Findings& findings) {
  const Checkpoint& checkpoint = context.checkpoint;
  if (checkpoint.folder->owner) return check_targets_against_owner(context, *checkpoint.folder->owner, findings);
  if (!checkpoint.describes(Library::transformers) || has_library(checkpoint, Library::peft)) return;
  const WeightSet* model = context.model();
  Strings files = model != nullptr ? Strings{model->name()} : Strings();
  if (checkpoint.sets.empty()) {
    for (const auto& [file, format] : checkpoint.folder->unread_files) files.push_back(file);
    for (const WeightSet& set : checkpoint.self_contained) files.push_back(set.name());
  }
  Strings lost;
  for (const Loader& loader : all_loaders()) {
    if (!is_target_for_transformers(context, loader)) continue;
    // transformers loads a variant on request.
    const bool reads_it =
        model != nullptr && ((loader.transformers_major > 0 && !model->is_configured) ||
                             (!model->files.empty() && loader.globs(model->files[0].name, model->final_format())));
    if (loader.pick(checkpoint) == nullptr && !reads_it && !(loader.reads_gguf && checkpoint.has_gguf()))
      lost.push_back(loader.name);
  }
  if (lost.empty() || files.empty()) return;
  Finding& finding =
      findings.add(Severity::error, files[0], "{} {} no weights: {} not look for {}", listing(lost),
                   lost.size() == 1 ? "finds" : "find", lost.size() == 1 ? "it does" : "they do", listing(files));
  finding.blocks_repair = false;
  finding.help = "save the weights as model.safetensors, or as shards with an index";
}

}  // namespace

Strings weight_files_in(const Checkpoint& checkpoint) {
  Strings names = transformed(checkpoint.sets, &WeightSet::name);
  for (const WeightFile& file : checkpoint.folder->other_pickles) {
    const bool is_full_model = file.name == "pytorch_model_fsdp.bin";
    if (is_full_model ||
        (!has(file.name, "/") && !name_tables().is_training_state(file.name) && !file.name.ends_with(".pkl")))
      names.push_back(file.name);
  }
  return names;
}

void check_file_names(const Context& context, Findings& findings) {
  check_own_library(context, findings);
  check_unread_shards(context, findings);
  check_configured_name(context, findings);
  check_named_targets(context, findings);
}

}  // namespace ckpt_doctor::rules
