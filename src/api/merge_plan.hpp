#pragma once

#include "analysis/context/settings.hpp"
#include "analysis/lora/merge.hpp"

namespace ckpt_doctor {

struct MergePlan {
  lora::Merge merge;
  Strings unused;  // tensors of the adapter
};

// The edits that add an adapter to `model`, which holds the weights of the base in `settings`. Throws Error with the
// reason if that cannot be done exactly.
MergePlan plan_merge_into(const Checkpoint& model, const Checkpoint& adapter, const Settings& settings);

}  // namespace ckpt_doctor
