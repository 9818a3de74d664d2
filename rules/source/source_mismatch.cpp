#include "analysis/context/cache.hpp"
#include "analysis/context/models.hpp"
#include "rules/source/checks.hpp"

namespace ckpt_doctor::rules::source_mismatch {
namespace {

const Model* model_with(const Context& context, const WeightSet* weights) {
  for (const auto& model : models_of(context)) {
    if (model->weights != nullptr && model->weights == weights) return model.get();
  }
  return nullptr;
}

// The weights that transformers loads, or else those of the one GGUF model.
const WeightSet* weights_of_base(const Context& base) {
  if (base.model() != nullptr) return base.model();
  const std::vector<WeightSet>& others = base.checkpoint.self_contained;
  return others.size() == 1 && others[0].is_intact() && model_with(base, others.data()) != nullptr ? others.data()
                                                                                                   : nullptr;
}

void compare_with_source(const Context& context, const WeightSet& set, const Original& original, Findings& findings) {
  const Settings plain;
  const Context source(*original.checkpoint, plain);
  const std::vector<const WeightSet*> sets = source.checkpoint.all_sets();
  const WeightSet& source_set = **std::ranges::find(sets, original.set, &WeightSet::id);
  if (&set != context.model() && (set.library == Library::peft) != (source_set.library == Library::peft))
    return findings.unchecked(Aspect::source, "an adapter is compared only with another adapter");
  if (set.library == Library::mistral)
    return findings.unchecked(Aspect::source, "Mistral's format is compared once --target transformers5 converts it");
  std::optional<Context> base;
  if (original.base) base.emplace(*original.base, plain);
  const WeightSet* base_set = base ? weights_of_base(*base) : nullptr;

  auto& compared = context.cache().with_source[set.id];
  if (!compared) {
    comparison::Side own = comparison::side_of(context, set);
    comparison::Side wanted = comparison::side_of(source, source_set);
    auto before = base_set != nullptr ? std::optional(comparison::side_of(*base, *base_set)) : std::nullopt;
    compared = std::make_shared<const comparison::Comparison>(
        comparison::compare_values(own, wanted, before ? &*before : nullptr, context.settings.deep));
  }
  if (compared->is_unrelated) {
    findings
        .add(Severity::error, set.name(), "it is another model than {}: their weights have nothing in common",
             original.path)
        .help = "check that --source names the model that this one was made of";
    return;
  }
  report_values(*compared, {set, original, base_set != nullptr}, findings);
  const Model* model = model_with(context, &set);
  const Model* source_model = model_with(source, &source_set);
  if (model != nullptr && source_model != nullptr)
    return check_against_source(context, *model, *source_model, findings);
  if (model != nullptr || source_model != nullptr || set.library == Library::peft)
    findings.unchecked(Aspect::source, "only the values were compared, and not the settings");
}

void check_source(const Context& context, const Original& original, Findings& findings) {
  std::vector<const WeightSet*> sets = context.primary_sets();
  if (context.model() != nullptr) sets = {context.model()};
  for (const WeightSet& set : context.checkpoint.self_contained) {
    if (model_with(context, &set) != nullptr) sets.push_back(&set);
  }
  if (sets.empty()) findings.unchecked(Aspect::source, "no loader finds a model here");
  for (const WeightSet* set : sets) {
    if (!original.checkpoint) return findings.unchecked(Aspect::source, original.path + " has no such weights");
    if (set->is_intact()) {
      compare_with_source(context, *set, original, findings);
    } else {
      findings.unchecked(Aspect::source, set->name() + " cannot be read whole");
    }
  }
}

void check_base(const Context& context, Findings& findings) {
  const Settings plain;
  const Context base(*context.settings.base.checkpoint, plain);
  const Model* of_base = model_with(base, weights_of_base(base));
  if (of_base == nullptr && base.checkpoint.describes(Library::transformers)) of_base = models_of(base)[0].get();
  for (const auto& model : models_of(context)) {
    // A LoRA or a projector has a rule of its own.
    if (model->own_files != nullptr && !contains(model->aspects(), Aspect::base))
      findings.unchecked(Aspect::base, "the values of a GGUF file are compared with it only along with --source");
    if (model->weights != nullptr && of_base != nullptr) check_against_base(*model, *of_base, findings);
  }
}

void check(const Context& context, Findings& findings) {
  const Settings& settings = context.settings;
  if (settings.source) return check_source(context, *settings.source, findings);
  if (settings.base.is_named && settings.base.checkpoint) check_base(context, findings);
}

}  // namespace

Rule rule() {
  return {
      .name = "source-mismatch",
      .stage = Stage::text,
      .aspect = Aspect::source,
      .summary = "The model is not the one that it was merged, cast, quantized or converted from.",
      .explanation =
          "Every file is valid, and the model gives other outputs than the one that was trained. The rule needs "
          "`--source`. It decodes each tensor, and allows the error that its encoding should give. With `--base`, or "
          "an adapter as the source, it measures how much of the fine-tune's change is there, even where that is "
          "smaller than the error. It also compares the settings that change the outputs, the vocabulary, the stop "
          "tokens and the chat template. With `--base` alone, a setting that a fine-tune would hardly have changed is "
          "a warning.",
      .cause =
          "A merge skipped a kind of module, dropped `modules_to_save` or used another scale. Or an export read the "
          "base's folder, or wrote a default in place of a setting that it did not know.",
      .repair =
          "An unsafe fix gives a setting, a stop token or the template the source's value, in a GGUF file too. Weights "
          "are never changed.",
      .check = check,
  };
}

}  // namespace ckpt_doctor::rules::source_mismatch
