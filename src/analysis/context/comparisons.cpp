#include "analysis/context/comparisons.hpp"

#include "analysis/context/cache.hpp"
#include "analysis/loaders/module_names.hpp"
#include "base/checksum.hpp"

namespace ckpt_doctor {

std::vector<TensorPair> namesakes(const Context& context, const WeightSet& left, const WeightSet& right) {
  std::vector<TensorPair> found;
  const TensorLookup& others = context.tensors(right);
  for (const Tensor* tensor : context.tensors(left).all()) {
    if (const Tensor* other = others.find(tensor->name)) found.emplace_back(tensor, other);
  }
  return found;
}

bool have_same_bytes(const Context& context, const std::vector<TensorPair>& pairs) {
  const auto has_two_dtypes = [](const TensorPair& pair) { return pair.first->dtype != pair.second->dtype; };
  if (std::ranges::any_of(pairs, has_two_dtypes) || any_samples_differ(pairs)) return false;
  try {
    return !contains(bytes_differ(pairs), true);
  } catch (const OverBudget&) {
    context.cache().rests_on_samples = true;
    return true;
  }
}

bool rests_on_samples(const Context& context) { return context.cache().rests_on_samples; }

bool agree_in_full(const Context& context, const WeightSet& left, const WeightSet& right) {
  auto& agreements = context.cache().agreements;
  const std::pair key(std::min(left.id, right.id), std::max(left.id, right.id));
  if (!agreements.contains(key)) agreements[key] = have_same_bytes(context, namesakes(context, left, right));
  return agreements.at(key);
}

const std::map<const WeightFile*, FileSurvey>& surveys_of(const Context& context) {
  Cache& cache = context.cache();
  if (cache.surveys) return *cache.surveys;
  const Checkpoint& checkpoint = context.checkpoint;
  std::vector<SurveyRequest> requests;
  for (const WeightSet* set : checkpoint.all_sets()) {
    for (const WeightFile& file : set->files) {
      const auto digest = checkpoint.folder->digests.find(file.name);
      const bool has_sha256 = digest != checkpoint.folder->digests.end() && digest->second.hash.size() == sha256_digits;
      if (set->layout != Layout::distributed && file.is_intact()) requests.push_back({&file, file.file && has_sha256});
    }
  }
  const auto may_be_compared = [&](const Tensor& tensor) {
    if (tensor.blocks() != nullptr) return false;
    return checkpoint.sets.size() > 1 || is_embedding_or_head(tensor.name);
  };
  std::vector<FileSurvey> results = survey_files(requests, may_be_compared, cache.values);
  cache.surveys.emplace();
  for (std::size_t i = 0; i < requests.size(); ++i) (*cache.surveys)[requests[i].file] = std::move(results[i]);
  return *cache.surveys;
}

std::vector<bool> differ_anywhere(const Context& context, const std::vector<TensorPair>& pairs) {
  surveys_of(context);
  Cache& cache = context.cache();
  const auto key_of = [](const TensorPair& pair) { return std::pair(view_key(*pair.first), view_key(*pair.second)); };
  std::vector<TensorPair> unsettled;
  for (const TensorPair& pair : pairs) {
    const auto key = key_of(pair);
    const auto left = cache.values.crc_of(key.first);
    const auto right = cache.values.crc_of(key.second);
    if (left && right && pair.first->dtype == pair.second->dtype)
      cache.differences[key] = left != right || pair.first->shape() != pair.second->shape();
    if (!cache.differences.contains(key)) unsettled.push_back(pair);
  }
  const std::vector<bool> compared = values_differ(unsettled);
  for (std::size_t i = 0; i < unsettled.size(); ++i) cache.differences[key_of(unsettled[i])] = compared[i];
  std::vector<bool> differs;
  for (const TensorPair& pair : pairs) differs.push_back(cache.differences.at(key_of(pair)));
  return differs;
}

}  // namespace ckpt_doctor
