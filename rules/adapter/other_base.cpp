#include "analysis/architecture/quantization.hpp"
#include "analysis/context/adapters.hpp"
#include "formats/json/json.hpp"
#include "rules/adapter/checks.hpp"
#include "values/compare.hpp"

namespace ckpt_doctor::rules {
namespace {

// Nothing when the two cannot be compared, as a quantized model and its original cannot.
std::optional<bool> weights_differ(const Checkpoint& recorded, const WeightSet& given) {
  const WeightSet* weights = primary_set(recorded, Library::transformers);
  if (weights == nullptr || architecture::declares_quantization(recorded.config())) return std::nullopt;
  const TensorLookup others(given.tensors());
  std::vector<TensorPair> pairs;
  for (const Tensor* tensor : weights->tensors()) {
    const Tensor* other = others.find(tensor->name);
    if (other != nullptr && other->shape() == tensor->shape() && is_plain_float(other->dtype))
      pairs.emplace_back(tensor, other);
  }
  return pairs.empty() ? std::nullopt : std::optional(any_samples_differ(std::move(pairs)));
}

// The words of a model's name, without those that mirrors and quantized copies add.
Strings words_of_model(std::string_view path) {
  while (path.ends_with('/')) path.remove_suffix(1);
  std::string name = lower_case(base_name(path));
  std::ranges::replace(name, '_', '-');
  Strings words;
  for (const std::string_view word : split(name, '-')) {
    if (!is_one_of(word, {"meta", "hf", "unsloth", "bnb", "4bit", "8bit", "nf4", "gptq", "awq", "int4", "int8", "fp8",
                          "fp16", "bf16", "fp32", "sharded", "safetensors"}))
      words.emplace_back(word);
  }
  return words;
}

}  // namespace

void check_recorded_base(const Context& context, Findings& findings) {
  const Base& base = context.settings.base;
  const std::string name =
      json::find_string(context.checkpoint.adapter_config(), "/base_model_name_or_path").value_or("").substr(0, 200);
  if (!base.is_named || name.empty()) return;
  const auto differs = base.recorded ? weights_differ(*base.recorded, *base_weights(context)) : std::nullopt;
  const std::string& given = base.repository.empty() ? base.checkpoint->folder->resolved_path : base.repository;
  const Strings wanted = words_of_model(name);
  const Strings found = words_of_model(given);
  if (differs == false || (!differs && (wanted == found || wanted.empty() || found.empty()))) return;
  // A folder may have any name, so only two ids, or two names of one family, say that the models differ.
  const bool are_ids = !base.repository.empty() && std::ranges::count(name, '/') == 1 && !name.starts_with('.');
  if (!differs && !are_ids && wanted[0] != found[0]) return;
  Finding& finding = findings.add(differs || are_ids ? Severity::warning : Severity::note, config_name(Library::peft),
                                  "the adapter names {} as its base, and {} {}", name, given,
                                  differs ? "has other weights" : "has another name");
  finding.details = {"On another model of the same shape, it loads without a word and gives other outputs."};
  finding.help = use_right_base;
}

}  // namespace ckpt_doctor::rules
