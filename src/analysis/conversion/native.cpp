#include "analysis/conversion/native.hpp"

#include <nlohmann/json.hpp>

#include "analysis/loaders/loaders.hpp"

namespace ckpt_doctor::conversion {

bool describes_native_model(const JsonFile& params) {
  return params.value && params.value->is_object() && params.value->contains("dim") &&
         params.value->contains("n_heads");
}

Distribution native_distribution(const JsonFile& params, const Strings& files) {
  const bool is_mistrals = params.value->contains("hidden_dim");
  Distribution distribution{.kind = is_mistrals ? "Mistral's format" : "Meta's format"};
  distribution.dialect = {is_mistrals ? "mistral" : "meta", params.value, params.name};
  distribution.own_library = is_mistrals ? "mistral-inference" : "Meta's own code";
  distribution.own_files = files;
  distribution.own_files.push_back(params.name);
  return distribution;
}

std::optional<WeightSet> convertible_mistral_set(const Checkpoint& checkpoint) {
  const WeightSet* own = primary_set(checkpoint, Library::mistral);
  const auto& params = checkpoint.folder->params;
  const auto is_other = [](const WeightSet& set) {
    return set.library == Library::transformers || set.library == Library::peft;
  };
  if (own == nullptr || !own->is_intact() || !params || !describes_native_model(**params) ||
      std::ranges::any_of(checkpoint.sets, is_other))
    return std::nullopt;
  WeightSet set{.library = Library::transformers, .layout = Layout::distributed};
  for (const WeightSet* other : checkpoint.all_sets()) set.id = std::max(set.id, other->id + 1);
  set.distribution = native_distribution(**params, own->present_files());
  WeightFile& whole = set.files.emplace_back(WeightFile{.name = own->name(), .metadata = Metadata()});
  for (const Tensor* tensor : own->tensors()) whole.tensors.edit().push_back(*tensor);
  return set;
}

}  // namespace ckpt_doctor::conversion
