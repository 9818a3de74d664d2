#include "rules/distributed/preparation.hpp"

#include "analysis/context/audits.hpp"
#include "analysis/conversion/conversion.hpp"
#include "analysis/weights/borrowing.hpp"
#include "engine/edits.hpp"

namespace ckpt_doctor::rules {
namespace {

// A config is taken from beside the save, or else from the base. The rest of the base is for a release to take.
// Returns whether it is the base's.
bool borrow_settings(const Context& context, const WeightSet& distributed, Fix& fix) {
  const Checkpoint& checkpoint = context.checkpoint;
  const Distribution& distribution = distributed.distribution.value();
  const Base& base = context.settings.base;
  const auto& companion = checkpoint.folder->companion;
  if (companion) {
    std::vector<Part> parts{Part::tokenizer, Part::chat_template, Part::processor};
    if (distributed.library != Library::peft)
      parts.insert(parts.end(), {Part::config, Part::generation, Part::quantization});
    fix.edits.emplace_back(borrowing(checkpoint, companion, parts));
  }
  if (!distribution.adapter_config.empty())
    fix.edits.emplace_back(edit::CreateFile{config_name(Library::peft), distribution.adapter_config});
  if (distributed.library != Library::transformers || contains(checkpoint.folder->entries, config_name()) ||
      (companion && companion->has_config(Library::transformers)) || !base.is_named || !base.checkpoint ||
      !base.checkpoint->describes(Library::transformers))
    return false;
  // Without a map the config is not needed to read the save, so the weights keep their precision.
  const DType dtype = distribution.training_dtype.value_or(main_dtype_of(distributed.tensors()));
  std::ranges::move(borrowing_config(checkpoint, base.checkpoint,
                                     distribution.dialect.name.empty() ? std::optional(dtype) : std::nullopt),
                    std::back_inserter(fix.edits));
  return true;
}

// As with torch's and accelerate's converters. verl's merger calls save_pretrained, and DeepSpeed's own layers have
// names of their own.
bool keeps_its_names(const Context& context, const WeightSet& distributed) {
  const Distribution& distribution = distributed.distribution.value();
  return distribution.dialect.name.empty() && !distribution.is_verls && !distribution.is_deepspeed &&
         context.settings.targets.empty() &&
         is_complete(audit_of(context, *std::ranges::find(context.checkpoint.sets, distributed.id, &WeightSet::id)));
}

}  // namespace

void explain_refusal(const std::string& reason, const std::string& advice, Finding& finding) {
  finding.details.push_back(fmt::format("ckpt-doctor cannot merge it: {}.", reason));
  finding.help = advice;
}

std::optional<Fix> prepare_for_transformers(const Context& context, const WeightSet& distributed, Finding& finding) {
  const Dialect& dialect = distributed.distribution.value().dialect;
  Fix fix;
  const bool has_bases_config = borrow_settings(context, distributed, fix);
  if (distributed.library != Library::transformers) return fix;

  Draft configured{context.checkpoint};
  for (const Edit& edit : fix.edits) apply_edit(configured, edit);
  const Checkpoint& checkpoint = configured.checkpoint;
  if (!dialect.name.empty() && checkpoint.has_config(Library::transformers) &&
      !checkpoint.describes(Library::transformers)) {
    explain_refusal("config.json does not describe a model of transformers",
                    "replace it with that of the model that was trained", finding);
    return std::nullopt;
  }
  const TensorTable& tensors = distributed.files.at(0).tensors;
  const Context with_config(configured, context.settings);
  conversion::Conversion converted =
      keeps_its_names(with_config, distributed) ? conversion::Conversion{tensors}
      : dialect.name.empty()
          ? conversion::as_saved(tensors, checkpoint.config(), writer_version(with_config) == Version::transformers5)
          : conversion::convert(dialect, tensors,
                                checkpoint.has_config(Library::transformers) ? &checkpoint.config() : nullptr);
  if (!converted.refusal.empty()) {
    explain_refusal(converted.refusal, converted.advice, finding);
    return std::nullopt;
  }
  // verl builds its Megatron model from the config that it saves.
  if (dialect.name == "megatron" && !dialect.arguments && !distributed.distribution.value().is_verls)
    fix.assume("the run had Megatron's usual RoPE order and norms, which the save does not record");
  for (const std::string& guess : converted.guesses) fix.assume(guess);
  if (has_bases_config && converted.unproven_padding > 0)
    fix.assume(fmt::format("the run added no tokens to the base's, so that the last {} hold none",
                           count_of(converted.unproven_padding, "row")));
  if (has_bases_config) converted.steps.insert(converted.steps.begin(), "take the base's config");
  for (const std::string& step : converted.steps) fix.summary += "; " + step;
  std::ranges::move(converted.config_edits, std::back_inserter(fix.edits));

  WeightSet set = distributed;
  set.files[0].tensors = TensorTable(std::move(converted.tensors));
  Distribution& distribution = set.distribution.value();
  std::ranges::move(converted.left_behind, std::back_inserter(distribution.left_behind));
  distribution.dialect = {};
  if (!distribution.training_dtype)
    distribution.kept_in_float32 = conversion::float32_minority_of(set.files[0].tensors);
  fix.edits.emplace_back(edit::PutSet{distributed.id, Shared(std::move(set))});
  return fix;
}

}  // namespace ckpt_doctor::rules
