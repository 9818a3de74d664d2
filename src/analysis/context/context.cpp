#include "analysis/context/context.hpp"

#include "analysis/context/cache.hpp"

namespace ckpt_doctor {

const PendingChanges nothing_pending;

Context::Context(const Checkpoint& state, const Settings& chosen)
    : checkpoint(state), pending(nothing_pending), settings(chosen), cache_(std::make_shared<Cache>()) {}

Context::Context(const Draft& draft, const Settings& chosen)
    : checkpoint(draft.checkpoint), pending(draft.pending), settings(chosen), cache_(std::make_shared<Cache>()) {}

std::vector<const WeightSet*> Context::primary_sets() const {
  std::vector<const WeightSet*> sets;
  for (const Library library : all_libraries) {
    if (library == Library::mistral && !sets.empty()) continue;
    if (const WeightSet* set = primary_set(checkpoint, library)) sets.push_back(set);
  }
  return sets;
}

const WeightSet* Context::model() const {
  const WeightSet* set = primary_set(checkpoint, Library::transformers);
  return set != nullptr && set->is_intact() ? set : nullptr;
}

const TensorLookup& Context::tensors(const WeightSet& set) const {
  const auto known = cache_->lookups.find(set.id);
  return known != cache_->lookups.end() ? known->second
                                        : cache_->lookups.try_emplace(set.id, set.tensors()).first->second;
}

void Context::forget(const Edit& edit) {
  cache_->models.clear();
  cache_->surveys.reset();
  cache_->lora.reset();
  cache_->tokenizers.clear();
  cache_->nearest_audits.clear();
  cache_->packed_weights.clear();
  const auto set = set_named_by(edit);
  // The other edits change configs and headers, and leave every tensor where it is.
  if (!set) {
    cache_->with_source.clear();  // the config says how tensors are paired and decoded
    return cache_->audits.clear();
  }
  cache_->lookups.erase(*set);
  cache_->audits.erase(*set);
  cache_->with_source.erase(*set);
  std::erase_if(cache_->agreements,
                [&](const auto& known) { return known.first.first == set || known.first.second == set; });
}

}  // namespace ckpt_doctor
