#pragma once

#include <memory>

#include "analysis/context/settings.hpp"
#include "analysis/loaders/loaders.hpp"
#include "base/wording.hpp"
#include "model/draft.hpp"
#include "model/edit.hpp"
#include "model/names.hpp"

namespace ckpt_doctor {

struct Cache;

// One state of a checkpoint. What is derived from it is asked for by including its header: audits.hpp,
// comparisons.hpp and the others in this folder. Each answer is worked out once, on first use.
class Context {
 public:
  Context(const Checkpoint& state, const Settings& chosen);  // as it was scanned
  Context(const Draft& draft, const Settings& chosen);

  const Checkpoint& checkpoint;
  const PendingChanges& pending;
  const Settings& settings;

  // The set that each library would load. Rules about names and tensors look at these, and leave the others alone.
  [[nodiscard]] std::vector<const WeightSet*> primary_sets() const;
  // The primary set of a transformers model; null when there is none, or when it cannot be read whole.
  [[nodiscard]] const WeightSet* model() const;
  [[nodiscard]] const TensorLookup& tensors(const WeightSet& set) const;

  // Drops the answers that an edit of the checkpoint has outdated.
  void forget(const Edit& edit);
  [[nodiscard]] Cache& cache() const { return *cache_; }

 private:
  std::shared_ptr<Cache> cache_;
};

}  // namespace ckpt_doctor
