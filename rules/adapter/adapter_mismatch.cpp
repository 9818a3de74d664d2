#include "analysis/loaders/loaders.hpp"
#include "analysis/loaders/module_names.hpp"
#include "formats/json/json.hpp"
#include "rules/adapter/checks.hpp"
#include "rules/adapter/lora_files.hpp"

namespace ckpt_doctor::rules::adapter_mismatch {
namespace {

// Tensors that disagree with the config, by what is wrong with them.
using Complaints = std::map<std::string, std::vector<const Tensor*>>;

const char* complaint_about(lora::Exclusion exclusion) {
  constexpr std::array texts{"", "outside target_modules, which PEFT silently drops",
                             "in exclude_modules, which PEFT silently drops",
                             "inside modules_to_save, whose LoRA PEFT silently drops",
                             "outside layers_to_transform, which PEFT silently drops"};
  return texts.at(static_cast<std::size_t>(exclusion));
}

std::pair<std::string, const Tensor*> complaint_about(const lora::Module& module, const lora::Config& config) {
  const Tensor* down = module.down;
  const Tensor* up = module.up;
  if (down == nullptr || up == nullptr)
    return {down == up ? "with neither lora_A nor lora_B" : "with only one of lora_A and lora_B", module.any_tensor()};
  if (down->shape().size() < 2 || up->shape().size() < 2 || !config.variant_field().empty()) return {};
  const lora::Exclusion exclusion = config.exclusion_of(module.target());
  // Targeted parameters are named after their module, and experts stack their ranks. Only the base tells more.
  if (config.is_set("target_parameters") && (exclusion != lora::Exclusion::none || !config.names_its_targets()))
    return {};
  // PEFT gives a tied head the embedding's LoRA, and takes the head out of the targets.
  const bool follows_tie = config.is_set("ensure_weight_tying") && is_embedding_or_head(module.path + ".weight");
  if (exclusion != lora::Exclusion::none && !follows_tie) return {complaint_about(exclusion), down};
  if (config.rank_of(module.target()) != down->shape()[0] ||
      (up->shape().size() == 2 && up->shape()[1] != down->shape()[0]))
    return {"whose rank is not the one in adapter_config.json", up->shape()[1] != down->shape()[0] ? up : down};
  if (config.is_set("use_dora") != (module.magnitudes != nullptr))
    return module.magnitudes != nullptr
               ? std::pair("with a DoRA vector, which PEFT silently drops without use_dora", module.magnitudes)
               : std::pair("without the magnitude vector that use_dora calls for", down);
  if (config.is_set("lora_bias") != (module.bias != nullptr) && !module.is_embedding)
    return module.bias != nullptr ? std::pair("with a bias, which PEFT silently drops without lora_bias", module.bias)
                                  : std::pair("without the bias that lora_bias calls for", up);
  return {};
}

void complain_about_whole_tensors(const LoraView& lora, Complaints& complaints) {
  for (const auto& [name, saved] : lora.adapter.replacements) {
    if (!saved.is_wrapped && name.ends_with(".weight") && lora.adapter.modules.contains(std::string(owner_of(name))))
      complaints["with a whole weight beside its LoRA, which PEFT silently drops unless it is named base_layer.weight"]
          .push_back(saved.tensor);
  }
  for (const auto& [module, rows] : lora.adapter.token_rows) {
    const auto indices = lora.config.trained_tokens(module);
    // A tied head's copy of the embedding's rows need not be named.
    if (indices ? rows->shape().empty() || rows->shape()[0] != indices->size() : lora.adapter.token_rows.size() == 1)
      complaints["whose trained tokens are not those of trainable_token_indices"].push_back(rows);
  }
}

void check_modules(const WeightSet& adapter, const LoraView& lora, Findings& findings) {
  Complaints complaints;
  for (const auto& [name, module] : lora.adapter.modules) {
    if (const auto [text, tensor] = complaint_about(module, lora.config); tensor != nullptr)
      complaints[text].push_back(tensor);
  }
  complain_about_whole_tensors(lora, complaints);
  if (!lora.config.doubt().empty()) return findings.unchecked(Aspect::base, lora.config.doubt());
  for (const auto& [what, tensors] : complaints) {
    Finding& finding = findings.add(Severity::error, adapter.name(), "{} has {} {}", adapter.name(),
                                    count_of(tensors.size(), "module"), what);
    finding.list_tensors(names_of(tensors), shapes_of(tensors));
    finding.help = "use the adapter_config.json and the weights of one and the same run";
  }
  if (lora.config.is_set("trainable_token_indices") && lora.adapter.token_rows.empty())
    findings.add(Severity::error, adapter.name(), "trainable_token_indices is set, and {} does not hold those rows",
                 adapter.name());
}

void note_overwrites(const WeightSet& adapter, const LoraView& lora, Findings& findings) {
  const bool saves_biases = json::find_string(lora.config.json, "/bias").value_or("none") != "none";
  Strings names;
  for (const auto& [name, saved] : lora.adapter.replacements) {
    if (!lora.config.saves_copy_of(name) && !is_embedding_or_head(name) && !(saves_biases && has(name, "bias")) &&
        !lora.adapter.modules.contains(std::string(owner_of(name))))
      names.emplace_back(saved.tensor->name);
  }
  if (names.empty()) return;
  Finding& finding = findings.add(Severity::note, adapter.name(),
                                  "{} holds {} outside modules_to_save, with which PEFT overwrites the base's own",
                                  adapter.name(), count_of(names.size(), "tensor"));
  finding.list_tensors(std::move(names));
}

void check(const Context& context, const WeightSet& adapter, Findings& findings) {
  if (primary_set(context.checkpoint, Library::transformers) != nullptr) return;
  if (!context.checkpoint.has_config(Library::peft)) {
    Finding& finding = findings.add(Severity::error, adapter.name(),
                                    "{} has no adapter_config.json, without which PEFT cannot load it", adapter.name());
    finding.blocks_repair = false;
    finding.help = "write it with LoraConfig(...).save_pretrained(folder), with the run's settings";
    return;
  }
  const bool is_lora = check_adapter_settings(context, adapter, findings);

  if (!is_lora) return;
  const LoraView& lora = lora_of(context, adapter);
  if (lora.adapter.modules.empty())
    findings.add(Severity::error, adapter.name(), "{} holds no LoRA matrices", adapter.name());
  check_modules(adapter, lora, findings);
  const auto blocking = static_cast<std::ptrdiff_t>(findings.found.size());
  note_overwrites(adapter, lora, findings);
  // The base shows exactly what is absent, and base-mismatch reports it.
  if (lora.config.doubt().empty() && (!lora.fits || !lora.fits->best.doubt.empty()))
    check_adapter_gaps(adapter, lora, findings);
  std::for_each(findings.found.begin() + blocking, findings.found.end(),
                [](Finding& one) { one.blocks_repair = false; });
}

}  // namespace

Rule rule() {
  return {
      .name = "adapter-mismatch",
      .stage = Stage::model,
      .aspect = Aspect::base,
      .summary = "An adapter disagrees with its adapter_config.json.",
      .explanation =
          "PEFT raises on an absent `peft_type`, a wrong rank, or a module of `modules_to_save` that is not stored. "
          "It silently drops what the config does not target or leaves out by `exclude_modules` or "
          "`layers_to_transform`, and DoRA vectors without `use_dora`. It takes 8 for an absent `lora_alpha`. It "
          "leaves an absent matrix, vector or layer at its initial value, and a classifier's unsaved head at random. "
          "In the LoRA file of a diffusion model, the two matrices of each pair are compared. So are those of a GGUF "
          "LoRA.",
      .cause =
          "The config is from another run, or an exporter wrote it. Only the training run knows the right one: `r` "
          "also sets the adapter's scale, so it is not guessed from the shapes.",
      .advice = "use the adapter_config.json and the weights of one and the same run",
      .repair =
          "An absent or miscased `peft_type` is set, and a number that is written as a string becomes a number. "
          "Turning the string `\"false\"` into false is unsafe.",
      .messages = {"expect general.type to be 'adapter'", "size mismatch for*lora_",
                   "Target modules*not found in the base model", "Can't find 'adapter_config.json'",
                   "keys have not been correctly renamed", "KeyError: 'lora_unet_*lora_up", "KeyError: 'peft_type'",
                   "KeyError: 'base_model.model.", "is missing one component", "has unexpected suffix",
                   "lora_a tensor is not transposed"},
      .check = both(both(on_adapter(check), on_lora_files(check_lora_pairs)), format_faults(FormatFault::adapter)),
  };
}

}  // namespace ckpt_doctor::rules::adapter_mismatch
