#include "engine/coverage.hpp"

#include "analysis/architecture/quantization.hpp"
#include "analysis/context/models.hpp"
#include "analysis/loaders/name_tables.hpp"

namespace ckpt_doctor {
namespace {

std::vector<Aspect> aspects_of(const Context& context) {
  const Checkpoint& checkpoint = context.checkpoint;
  const auto any_set = [&](auto test) { return std::ranges::any_of(checkpoint.sets, test); };
  const auto is_adapter = [](const WeightSet& set) { return set.library == Library::peft; };
  const auto is_of_transformers = [](const WeightSet& set) { return set.library == Library::transformers; };
  const auto is_quantized = [](const WeightSet& set) {
    return std::ranges::any_of(
        set.tensors(), [](const Tensor* tensor) { return architecture::is_quantized(tensor->name, tensor->dtype); });
  };
  const auto may_be_weights = [](const WeightFile& file) {
    return !has(file.name, "/") && !name_tables().is_training_state(file.name);
  };
  const bool has_other_weights =
      !checkpoint.folder->unread_files.empty() || std::ranges::any_of(checkpoint.folder->other_pickles, may_be_weights);
  const bool has_only_other_weights = checkpoint.sets.empty() && has_other_weights;

  const std::pair<Aspect, bool> candidates[] = {
      {Aspect::files, true},
      {Aspect::layout,
       !checkpoint.sets.empty() || checkpoint.expects_weights() || !checkpoint.folder->components.empty()},
      {Aspect::architecture, any_set(std::not_fn(is_adapter)) || has_only_other_weights},
      {Aspect::quantization, architecture::declares_quantization(checkpoint.config()) || any_set(is_quantized)},
      {Aspect::values, !checkpoint.sets.empty() || has_other_weights},
      {Aspect::tokenizer, checkpoint.has(Part::tokenizer)},
      {Aspect::chat_template, checkpoint.has(Part::chat_template)},
      {Aspect::generation, checkpoint.has(Part::generation)},
      {Aspect::processor, checkpoint.has(Part::processor)},
      {Aspect::base, any_set(is_adapter) || (context.settings.base.is_named && !checkpoint.all_sets().empty())},
      {Aspect::source, context.settings.source && !checkpoint.all_sets().empty()},
      {Aspect::training_state, !checkpoint.folder->training.names.empty()},
      {Aspect::behaviour, any_set(is_adapter) || any_set(is_of_transformers)},
      {Aspect::targets,
       !context.settings.targets.empty() && (!checkpoint.all_sets().empty() || checkpoint.expects_weights())},
  };
  std::vector<Aspect> of_models;
  for (const auto& model : models_of(context)) std::ranges::copy(model->aspects(), std::back_inserter(of_models));
  std::vector<Aspect> aspects;
  for (const auto& [aspect, applies] : candidates) {
    if (applies || contains(of_models, aspect)) aspects.push_back(aspect);
  }
  return aspects;
}

std::vector<JudgedLoader> judged_loaders(const Context& context) {
  std::vector<JudgedLoader> loaders;
  for (const Loader& loader : all_loaders()) {
    const bool is_named = contains(context.settings.targets, loader.id);
    if (is_named || (loader.is_default && loader.pick(context.checkpoint) != nullptr))
      loaders.push_back({loader.id, loader.name, loader.version, is_named});
  }
  return loaders;
}

}  // namespace

Coverage coverage_of(const Context& context, const std::vector<Rule>& rules, std::vector<Unchecked> gaps) {
  Coverage coverage{.loaders = judged_loaders(context)};
  std::stable_partition(gaps.begin(), gaps.end(), [](const Unchecked& gap) { return gap.flag != "--run"; });
  for (const Aspect aspect : aspects_of(context)) {
    // The earliest gap is the deepest: a file that is not read is not read under --deep either.
    const auto gap = std::ranges::find(gaps, aspect, &Unchecked::what);
    if (aspect == Aspect::behaviour && !context.settings.trials) {
      coverage.unchecked.push_back({aspect, "only --run tries the model", "--run"});
    } else if (gap != gaps.end()) {
      coverage.unchecked.push_back(*gap);
    } else if (std::none_of(rules.begin(), rules.end(), [&](const Rule& rule) {
                 return aspect_of(rule) == aspect || rule.second_aspect == aspect;
               })) {
      coverage.unchecked.push_back({aspect, "no rule covers that"});
    } else {
      coverage.checked.push_back(aspect);
    }
  }
  return coverage;
}

}  // namespace ckpt_doctor
