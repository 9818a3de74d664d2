#include <set>

#include "analysis/context/adapters.hpp"
#include "analysis/loaders/module_names.hpp"
#include "analysis/weights/rewriting.hpp"
#include "engine/versions.hpp"
#include "formats/json/json.hpp"
#include "rules/adapter/checks.hpp"

namespace ckpt_doctor::rules::base_mismatch {
namespace {

std::string class_of(const lora::Fit& fit) {
  return fit.base->class_name.empty() ? "the base" : "the base's " + fit.base->class_name;
}

void report_misfits(const Context& context, const WeightSet& adapter, const LoraView& lora, Findings& findings) {
  const lora::Fit& fit = lora.fits.value().best;
  if (!fit.homeless.empty()) {
    Finding& finding = findings.add(Severity::error, adapter.name(), "{} has {} that {} lacks", adapter.name(),
                                    count_of(fit.homeless.size(), "module"), class_of(fit));
    finding.list_tensors(names_of(fit.homeless), "PEFT drops them, with a warning at most.");
    finding.fix = remapping(context, adapter, lora);
    if (!finding.fix) finding.help = use_right_base;
  }
  if (fit.misshapen.empty()) return;
  Strings names;
  Strings labels;
  for (const auto& [tensor, label] : fit.misshapen) {
    names.emplace_back(tensor->name);
    labels.push_back(label);
  }
  Finding& finding = findings.add(Severity::error, adapter.name(), "{} has {} of the wrong shape for {}",
                                  adapter.name(), count_of(names.size(), "tensor"), class_of(fit));
  finding.list_tensors(std::move(names), labels, "PEFT raises a size mismatch.");
  finding.help = use_right_base;
}

void report_unadapted(const WeightSet& adapter, const LoraView& lora, const lora::Fit& fit, Findings& findings) {
  if (fit.unadapted.empty()) return;
  std::set<std::string> kinds;
  for (const lora::Placement& placement : fit.placements)
    kinds.insert(without_numbers(owner_of(placement.parameter->names.back())));
  const auto has_siblings = [&](const std::string& module) { return kinds.contains(without_numbers(module)); };
  const Strings lost = filtered(fit.unadapted, has_siblings);
  const bool is_random = json::find_flag(lora.config.json, "/init_lora_weights") == false;
  // An adapter for the language model alone targets a vision tower's modules of the same names, to no effect.
  const auto is_beside_adapted = [&](const std::string& module) {
    const std::string stack = module.substr(0, module.find_first_of("0123456789"));
    return stack == module || std::ranges::any_of(fit.placements, [&](const auto& one) {
             return one.parameter->names.back().starts_with(stack);
           });
  };
  const Severity severity = is_random || !lost.empty() ? Severity::error
                            : is_beside_adapted(fit.unadapted.front()) || is_beside_adapted(fit.unadapted.back())
                                ? Severity::warning
                                : Severity::note;
  const Strings& shown = lost.empty() || is_random ? fit.unadapted : lost;
  Finding& finding = findings.add(severity, adapter.name(), "{} has nothing for {} of the base that its config targets",
                                  adapter.name(), count_of(shown.size(), "module"));
  finding.details = {summarize_names(shown), is_random
                                                 ? "init_lora_weights is false, so PEFT gives them a random update."
                                                 : "PEFT only warns, and they stay as they are in the base."};
  if (severity != Severity::note) finding.help = "the adapter has lost them, or was trained on another base";
}

void report_omissions(const WeightSet& adapter, const lora::Fit& fit, Findings& findings) {
  if (!fit.unsaved.empty()) {
    Finding& finding =
        findings.add(Severity::error, adapter.name(), "{} lacks {} of modules_to_save, so PEFT raises a KeyError",
                     adapter.name(), count_of(fit.unsaved.size(), "tensor"));
    finding.details = {summarize_names(fit.unsaved)};
    finding.help =
        "save the adapter again with save_pretrained; if the module was not trained, take it out of modules_to_save";
  }
  if (!fit.lost_biases.empty()) {
    Finding& finding = findings.add(Severity::error, adapter.name(), "{} lacks {} that its config says the run trained",
                                    adapter.name(), count_of(fit.lost_biases.size(), "bias tensor"));
    finding.details = {
        summarize_names(fit.lost_biases),
        "PEFT silently uses the base's, which gives another model. Version 0.18 saves none for lora_only."};
    finding.help =
        "save the adapter again from the trained model with a later PEFT; if the biases were frozen, set bias to none";
  }
  if (fit.random.empty()) return;
  Finding& finding = findings.add(Severity::error, adapter.name(), "neither {} nor the base holds {} of {}",
                                  adapter.name(), count_of(fit.random.size(), "tensor"), fit.base->class_name);
  finding.details = {summarize_names(fit.random), "Each load makes up other values for them."};
  finding.help = "train with task_type set, or with the head in modules_to_save";
}

void report_other_names(const Context& context, const WeightSet& adapter, const lora::Fits& fits, Findings& findings) {
  const bool fails_in_all = !fits.best.orphaned.empty();
  if (!fails_in_all && !fits.other) return;
  const lora::Fit& failing = fails_in_all ? fits.best : *fits.other;
  Strings names = names_of(failing.homeless);
  std::ranges::move(names_of(failing.orphaned), std::back_inserter(names));
  if (names.empty() && fits.best.unsaved.empty()) names = failing.unsaved;
  if (names.empty()) return;
  const auto version_of = [](const lora::Fit& fit) {
    return fit.base->release == Release::v4_57 ? Version::transformers4 : Version::transformers5;
  };
  // An adapter that fits neither was made with a still older version.
  const AffectedVersions affected = fails_in_all
                                        ? AffectedVersions{Severity::error, "today's transformers"}
                                        : affected_versions(context, version_of(fits.best), version_of(failing));
  Finding& finding = affected.add(findings, adapter.name(), "under {}, the base has other names for {} of {}",
                                  affected.who, count_of(names.size(), "module"), adapter.name());
  finding.list_tensors(std::move(names), "There PEFT raises, or does not apply them.");
  finding.help = fails_in_all ? "ckpt-doctor merge --ignore base-mismatch gives a model that loads"
                              : "ckpt-doctor merge gives a model that loads in both";
}

// Under transformers 5, PEFT brings an old name up to date only if its first segment has moved. Qwen2-VL's has not.
void report_outdated_names(const Context& context, const WeightSet& adapter, const lora::Fits& fits,
                           Findings& findings) {
  const auto renames_in = [](const lora::Fit& fit) {
    std::map<std::string, std::string> paths;
    for (const lora::Placement& one : fit.placements) {
      const std::string_view current = owner_of(one.parameter->names.back());
      if (!one.is_of_parameter && !one.parameter->is_part && current != one.module->path &&
          first_segment(current) == first_segment(one.module->path))
        paths[one.module->path] = current;
    }
    return paths;
  };
  const auto paths = renames_in(fits.best);
  if (paths.empty() || !fits.other || renames_in(*fits.other) != paths || !fits.best.orphaned.empty()) return;
  Finding& finding = affected_versions(context, Version::transformers4, Version::transformers5)
                         .add(findings, adapter.name(), "{} has the names of an older transformers for {}",
                              adapter.name(), count_of(paths.size(), "module"));
  finding.details = {"Under transformers 5, PEFT only warns, and runs the base."};
  Strings names = names_of(context.tensors(adapter).all());
  for (std::string& name : names) {
    const std::size_t end = name.find(".lora_");
    const auto path = name.starts_with(peft_prefix)
                          ? paths.find(name.substr(peft_prefix.size(), end - peft_prefix.size()))
                          : paths.end();
    if (path != paths.end()) name.replace(peft_prefix.size(), path->first.size(), path->second);
  }
  if (const auto rename = rename_to(context, adapter, names))
    finding.fix = renaming(context, adapter, "give them the names that transformers 4.57 and 5 have", {*rename});
}

void check(const Context& context, const WeightSet& adapter, Findings& findings) {
  if (!lora::is_lora(context.checkpoint))
    return findings.unchecked(Aspect::base, "only a LoRA with its config is compared with it");
  if (base_weights(context) == nullptr) return findings.unchecked(Aspect::base, context.settings.base.obstacle);
  const LoraView& lora = lora_of(context, adapter);
  if (!lora.fits)
    return findings.unchecked(Aspect::base,
                              fmt::format("an adapter with {} is not compared with it", lora.config.variant_field()));
  const lora::Fit& fit = lora.fits->best;
  if (!fit.doubt.empty()) findings.unchecked(Aspect::base, fit.doubt);
  report_misfits(context, adapter, lora, findings);
  if (fit.doubt.empty() && fit.misfit_count() == 0) {
    report_unadapted(adapter, lora, fit, findings);
    report_omissions(adapter, fit, findings);
    check_new_tokens(context, adapter, fit, findings);
    report_other_names(context, adapter, *lora.fits, findings);
    report_outdated_names(context, adapter, *lora.fits, findings);
    check_recorded_base(context, findings);
  }
  // It may be the base that is wrong, so the adapter's own files are not in doubt.
  for (Finding& finding : findings.found) finding.blocks_repair = false;
}

}  // namespace

Rule rule() {
  return {
      .name = "base-mismatch",
      .stage = Stage::model,
      .aspect = Aspect::base,
      .summary = "A LoRA adapter does not fit its base model.",
      .explanation =
          "PEFT raises on a matrix of another width. It drops the modules that the base does not have under that name, "
          "with a warning at most, and leaves those alone for which the adapter has nothing. A head or the rows of new "
          "tokens that neither side holds are made up at each load, and trained biases that were not saved stay the "
          "base's. The base is the one that `--base` names, or else `base_model_name_or_path`, if that is a folder or "
          "is in the local Hugging Face cache. A `--base` that has other weights or another id than the one in the "
          "config is a warning. "
          "A GGUF LoRA or mmproj file is compared with the models beside it, or with `--base`.",
      .cause =
          "The adapter was trained on another model, or on another class of it, such as the language model of a "
          "vision-language model. Or the run added tokens or a head, and did not save them.",
      .advice = "load the adapter on the model that it was trained from",
      .repair =
          "If exactly one change to the start of the names makes every module fit, the tensors are renamed. That is "
          "unsafe, because the adapter then no longer fits the class that it was trained on. "
          "The names that Qwen2-VL had before transformers 4.52 are brought up to date.",
      .messages = {"size mismatch for base_model.model.", "Found missing adapter keys",
                   "model arch and LoRA arch mismatch", "has incorrect shape (hint", "does not exist in base model",
                   "mismatch between text model*and mmproj"},
      .check = both(on_adapter(check), on_models(check_companion)),
  };
}

}  // namespace ckpt_doctor::rules::base_mismatch
