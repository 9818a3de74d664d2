#include <unordered_set>

#include "analysis/context/affected_loaders.hpp"
#include "analysis/context/comparisons.hpp"
#include "analysis/loaders/module_names.hpp"
#include "analysis/weights/rivals.hpp"
#include "analysis/weights/soundness.hpp"
#include "engine/rule.hpp"
#include "rules/layout/globbing.hpp"
#include "values/compare.hpp"

namespace ckpt_doctor::rules::conflicting_weights {
namespace {

const Tensor* find_unwrapped(const TensorLookup& known, const std::string& name) {
  for (const Unwrapping how : {Unwrapping::certain, Unwrapping::leading, Unwrapping::everywhere}) {
    if (const Tensor* tensor = may_be_wrapped(name) ? known.find(without_wrappers(name, how)) : nullptr) return tensor;
  }
  // A wrapper class may hold the model under any attribute, but an average or a reference is meant to differ.
  const std::string bare = without_wrappers(name, Unwrapping::everywhere);
  const std::string_view attribute = first_segment(bare);
  return attribute == bare || likelihood_of_model(attribute) == 0 ? nullptr
                                                                  : known.find(bare.substr(attribute.size() + 1));
}

// A pickle that torch.save wrote from a wrapped model holds the same weights under longer names.
std::vector<TensorPair> counterparts(const Context& context, const WeightSet& loaded, const WeightSet& pickle) {
  std::vector<TensorPair> pairs = namesakes(context, loaded, pickle);
  const TensorLookup& known = context.tensors(loaded);
  for (const Tensor* tensor : context.tensors(pickle).all()) {
    if (known.contains(tensor->name)) continue;
    if (const Tensor* counterpart = find_unwrapped(known, tensor->name.str())) pairs.emplace_back(counterpart, tensor);
  }
  return pairs;
}

Strings differing_names(const Context& context, const WeightSet& loaded, const WeightSet& pickle, Findings& findings) {
  const std::vector<TensorPair> all = counterparts(context, loaded, pickle);
  const std::vector<TensorPair> pairs = affordable_samples(all);
  if (pairs.size() < all.size()) findings.unchecked(Aspect::layout, OverBudget().what());
  const std::vector<bool> in_full = context.settings.deep ? differ_anywhere(context, pairs) : std::vector<bool>();
  constexpr std::size_t most_sampled = 256;
  const std::size_t step = context.settings.deep ? 1 : pairs.size() / most_sampled + 1;
  Strings names;
  for (std::size_t i = 0; i < pairs.size(); ++i) {
    const auto& [one, other] = pairs[i];
    const bool differs = context.settings.deep
                             ? in_full[i]
                             : one->shape() != other->shape() ||
                                   ((i % step == 0 || i + 1 == pairs.size()) && samples_differ(*one, *other));
    // Integer buffers such as position_ids are saved in various dtypes, and are no weights.
    if (differs && (info(one->dtype).is_float || one->dtype == other->dtype)) names.emplace_back(one->name);
  }
  return names;
}

void check_pickle(const Context& context, const WeightSet& loaded, const WeightSet& pickle, Findings& findings) {
  if (!flaw_of(context, pickle).empty()) return;
  const std::string flaw = flaw_of(context, loaded);
  const Strings names = flaw.empty() ? differing_names(context, loaded, pickle, findings) : Strings();
  const bool is_fallback = !flaw.empty() && !is_unknown(loaded) && placeholders(context, loaded).empty();
  if (names.empty() && !is_fallback) return;
  Finding& finding = is_fallback
                         ? findings.add(Severity::error, pickle.name(), "{} is readable, and hidden by the broken {}",
                                        pickle.name(), loaded.name())
                         : findings.add(Severity::error, pickle.name(), "{} and {} hold different weights",
                                        pickle.name(), loaded.name());
  finding.tensors = names;
  if (!names.empty()) finding.details.push_back("They differ in " + summarize_names(names));
  finding.details.push_back(fmt::format("{} is loaded by {}.", loaded.name(), loaders_of(context, loaded).text()));
  finding.choices = is_fallback ? Strings{pickle.name()} : Strings{loaded.name(), pickle.name()};
  if (is_kept(context, pickle) || (is_kept(context, loaded) && !is_fallback)) {
    const WeightSet& loser = is_kept(context, pickle) ? loaded : pickle;
    finding.fix = Fix{moving_to_backup(describe(loser)), {edit::RemoveSet{loser.id, true}}};
  }
}

// A save or a copy that stopped may be the later weights, and the user must know that those are lost.
void check_cut_pickle(const Context& context, const WeightSet& loaded, const WeightSet& pickle, Findings& findings) {
  if (pickle.is_intact() || !flaw_of(context, loaded).empty()) return;
  const std::vector<const Tensor*> real = real_tensors(context, pickle);
  const std::unordered_set<const Tensor*> readable(real.begin(), real.end());
  std::vector<TensorPair> pairs = counterparts(context, loaded, pickle);
  std::erase_if(pairs, [&](const TensorPair& pair) {
    return !readable.contains(pair.second) || !info(pair.first->dtype).is_float;
  });
  if (!any_samples_differ(std::move(pairs))) return;
  Finding& finding = findings.add(Severity::error, pickle.name(), "{} is incomplete, and holds other weights than {}",
                                  pickle.name(), loaded.name());
  finding.details.push_back(fmt::format("{} is the one loaded by {}, and may be the base of a fine-tune that is cut.",
                                        loaded.name(), loaders_of(context, loaded).text()));
  finding.help = fmt::format("if {} is the model, copy it again", describe(pickle));
  finding.choices = {loaded.name()};
  if (is_kept(context, loaded))
    finding.fix = Fix{moving_to_backup(describe(pickle)), {edit::RemoveSet{pickle.id, true}}};
}

void check(const Context& context, Findings& findings) {
  for (const WeightSet* loaded : context.primary_sets()) {
    check_merged_files(context, *loaded, findings);
    if (loaded->library == Library::transformers) check_mistral_copy(context, *loaded, findings);
    const auto rivals = RivalSets::rivals_among(context.checkpoint, loaded->library, Format::safetensors);
    if (rivals != std::vector{loaded} || loaded->library == Library::none) continue;
    for (const WeightSet* pickle : RivalSets::rivals_among(context.checkpoint, loaded->library, Format::pickle)) {
      check_pickle(context, *loaded, *pickle, findings);
      check_cut_pickle(context, *loaded, *pickle, findings);
    }
  }
}

}  // namespace

Rule rule() {
  return {
      .name = "conflicting-weights",
      .stage = Stage::layout,
      .summary = "A `.bin` and the safetensors beside it hold different weights.",
      .explanation =
          "Loaders take the safetensors without a word, though the pickle may be the later save. A few samples of "
          "each tensor are compared, or all values under `--deep`; a difference that rounding to another dtype "
          "explains does not count. The rule also reports files that vLLM or llama.cpp, lacking an index, would merge "
          "into the model, and a Mistral `consolidated.safetensors` that vLLM would load in its place, if that is not "
          "the same model.",
      .cause =
          "Saving as `.bin` does not delete the safetensors of an earlier save, nor the other way round. Save "
          "into an empty folder.",
      .repair = "`--keep FILE` says which set is the model, and the other is moved to the backup folder.",
      .check = check,
  };
}

}  // namespace ckpt_doctor::rules::conflicting_weights
