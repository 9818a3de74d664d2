#include "engine/coverage.hpp"

#include "analysis/architecture/quantization.hpp"
#include "analysis/loaders/name_tables.hpp"
#include "model/gguf_header.hpp"

namespace ckpt_doctor {
namespace {

std::vector<Aspect> aspects_of(const Checkpoint& checkpoint, const Settings& settings) {
  const auto any_set = [&](auto test) { return std::any_of(checkpoint.sets.begin(), checkpoint.sets.end(), test); };
  const auto is_adapter = [](const WeightSet& set) { return set.library == Library::peft; };
  const auto is_quantized = [](const WeightSet& set) {
    const auto tensors = set.tensors();
    return std::any_of(tensors.begin(), tensors.end(),
                       [](const Tensor* tensor) { return architecture::is_quantized(tensor->name, tensor->dtype); });
  };
  const auto may_be_weights = [](const WeightFile& file) {
    return !has(file.name, "/") && !name_tables().is_training_state(file.name);
  };
  const bool has_other_weights =
      !checkpoint.folder->unread_files.empty() ||
      std::any_of(checkpoint.folder->other_pickles.begin(), checkpoint.folder->other_pickles.end(), may_be_weights);
  const bool has_only_other_weights = checkpoint.sets.empty() && has_other_weights;

  const auto any_gguf = [&](std::initializer_list<GgufKind> kinds, std::string_view key = "") {
    return std::ranges::any_of(checkpoint.self_contained, [&](const WeightSet& set) {
      const auto& header = set.files[0].gguf;
      // One that cannot be read is most likely a model.
      if (!header || !header->is_whole || header->kind == GgufKind::later_part)
        return contains(kinds, GgufKind::model) && key.empty();
      return contains(kinds, header->kind) && (key.empty() || header->keys.contains(key));
    });
  };
  const bool has_gguf = !checkpoint.self_contained.empty();
  const std::pair<Aspect, bool> candidates[] = {
      {Aspect::files, true},
      {Aspect::layout,
       has_gguf || !checkpoint.sets.empty() || checkpoint.expects_weights() || !checkpoint.folder->components.empty()},
      {Aspect::architecture, any_gguf({GgufKind::model, GgufKind::projector, GgufKind::other}) ||
                                 any_set(std::not_fn(is_adapter)) || has_only_other_weights},
      {Aspect::quantization, architecture::declares_quantization(checkpoint.config()) || any_set(is_quantized)},
      {Aspect::values, has_gguf || !checkpoint.sets.empty() || has_other_weights},
      {Aspect::tokenizer, any_gguf({GgufKind::model, GgufKind::vocabulary}) || checkpoint.has(Part::tokenizer)},
      {Aspect::chat_template,
       any_gguf({GgufKind::model}, "tokenizer.chat_template") || checkpoint.has(Part::chat_template)},
      {Aspect::generation,
       any_gguf({GgufKind::model}, "tokenizer.ggml.eos_token_id") || checkpoint.has(Part::generation)},
      {Aspect::processor, checkpoint.has(Part::processor)},
      {Aspect::base, any_gguf({GgufKind::lora, GgufKind::projector}) || any_set(is_adapter) ||
                         (settings.base.is_named && !checkpoint.sets.empty())},
      {Aspect::training_state, !checkpoint.folder->training.names.empty()},
  };
  std::vector<Aspect> aspects;
  for (const auto& [aspect, applies] : candidates) {
    if (applies) aspects.push_back(aspect);
  }
  return aspects;
}

}  // namespace

Coverage coverage_of(const Checkpoint& checkpoint, const Settings& settings, const std::vector<Rule>& rules,
                     const std::vector<Unchecked>& gaps) {
  Coverage coverage;
  for (const Aspect aspect : aspects_of(checkpoint, settings)) {
    // The earliest gap is the deepest: a file that is not read is not read under --deep either.
    const auto gap = std::find_if(gaps.begin(), gaps.end(), [&](const Unchecked& one) { return one.what == aspect; });
    if (gap != gaps.end()) {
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
