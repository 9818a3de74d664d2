#include "analysis/context/adapters.hpp"
#include "analysis/loaders/module_names.hpp"
#include "analysis/loaders/name_tables.hpp"
#include "engine/rule.hpp"
#include "values/compare.hpp"

namespace ckpt_doctor::rules::same_as_base {
namespace {

// One of the two may be stored without the prefix of its body.
const Tensor* counterpart_of(const Tensor& tensor, const TensorLookup& base, const std::string& base_prefix) {
  if (const Tensor* namesake = base.find(tensor.name)) return namesake;
  if (const Tensor* prefixed = base.find(base_prefix + tensor.name.str())) return prefixed;
  if (const Tensor* bare = base.find(std::string_view(tensor.name).substr(tensor.name.find('.') + 1))) return bare;
  if (!ends_with_segments(tensor.name, "lm_head.weight")) return nullptr;
  const auto embedding =
      std::ranges::find_if(base.all(), [](const Tensor* one) { return name_tables().is_embedding(one->name); });
  return embedding == base.all().end() ? nullptr : *embedding;
}

void compare(const Context& context, const WeightSet& model, const WeightSet& of_base, Findings& findings) {
  const TensorLookup base(of_base.tensors());
  if (base.all().empty()) return findings.unchecked(Aspect::base, "it holds no tensors");
  const std::string prefix = std::string(first_segment(base.all()[base.all().size() / 2]->name)) + '.';
  std::vector<TensorPair> pairs;
  Strings resized;
  Strings added;
  for (const Tensor* tensor : context.tensors(model).all()) {
    const Tensor* other = counterpart_of(*tensor, base, prefix);
    if (other != nullptr && other->shape() == tensor->shape()) {
      pairs.emplace_back(tensor, other);
    } else {
      (other != nullptr && is_embedding_or_head(tensor->name) ? resized : added).emplace_back(tensor->name);
    }
  }
  if (pairs.size() <= added.size() || std::ranges::any_of(added, is_lora_tensor))
    return findings.unchecked(Aspect::base, "most of the model's tensors have no counterpart there");
  if (!are_equal_but_for_rounding(pairs)) return;
  const bool is_cast = std::ranges::any_of(pairs, [](const TensorPair& pair) {
    return samples_differ(*pair.first, *pair.second) || pair.first->dtype != pair.second->dtype;
  });
  // A run may well train nothing but a new head, or new tokens.
  const Severity severity = !added.empty() ? Severity::note : !resized.empty() ? Severity::warning : Severity::error;
  added.insert(added.end(), resized.begin(), resized.end());
  Finding& finding =
      findings.add(severity, model.name(), "{} has the same weights as its base{}{}", model.name(),
                   is_cast ? ", but for rounding" : "", added.empty() ? "" : ", apart from " + listing(added));
  finding.blocks_repair = false;
  if (severity != Severity::note)
    finding.help =
        "take the trained weights; if this is a merge, redo it with ckpt-doctor merge, which says how much survives "
        "rounding";
}

void check(const Context& context, Findings& findings) {
  if (!context.settings.base.is_named || context.checkpoint.sets.empty() ||
      !context.checkpoint.candidates(Library::peft).empty())
    return;
  if (base_weights(context) == nullptr) return findings.unchecked(Aspect::base, context.settings.base.obstacle);
  if (context.model() == nullptr)
    return findings.unchecked(Aspect::base, "only a model of transformers is compared with it");
  compare(context, *context.model(), *base_weights(context), findings);
}

}  // namespace

Rule rule() {
  return {
      .name = "same-as-base",
      .stage = Stage::model,
      .aspect = Aspect::base,
      .concern = Concern::lost_update,
      .summary = "A fine-tuned or merged model has the weights of its base.",
      .explanation =
          "It loads without a word, and behaves as the base does. The rule needs `--base`. Weights that were only cast "
          "to another dtype count as the same. It stops at the first value that differs, so it reads both models whole "
          "only when they are equal. If only a new head differs, this is a note. `merge` reports under this name an "
          "update that rounding would lose.",
      .cause =
          "The adapter was not loaded before the merge, because its names did not fit. Or `unload()` was called in "
          "place of `merge_and_unload()`, the base was saved by mistake, or the update was too small for the dtype.",
      .check = check,
  };
}

}  // namespace ckpt_doctor::rules::same_as_base
