#include <unordered_map>

#include "analysis/weights/rewriting.hpp"
#include "engine/rule.hpp"

namespace ckpt_doctor::rules::oversized_storage {
namespace {

void check(const Context& context, const WeightSet& set, Findings& findings) {
  if (!set.is_pickle()) return;
  std::unordered_map<const Storage*, std::uint64_t> used;
  for (const Tensor* tensor : context.tensors(set).all()) {
    if (!tensor->pieces().empty()) used[tensor->pieces()[0].storage.get()] += tensor->byte_size();
  }
  std::uint64_t stored = 0;
  std::uint64_t wasted = 0;
  for (const auto& [storage, bytes] : used) {
    stored += storage->size;
    wasted += storage->size - std::min(bytes, storage->size);
  }
  if (wasted * 10 <= stored) return;
  findings
      .add(Severity::warning, set.name(), "{} stores {}, and no tensor uses {} of that", set.name(), human_size(stored),
           human_size(wasted))
      .fix = conversion(context, set);
}

}  // namespace

Rule rule() {
  return {
      .name = "oversized-storage",
      .stage = Stage::tensors,
      .summary = "A pickle stores far more bytes than its tensors use.",
      .explanation =
          "`torch.save` writes the whole storage behind each view. The rest wastes space, and may hold other "
          "weights that were not meant to be shared.",
      .cause =
          "The tensors were views of a flat buffer, as under DeepSpeed ZeRO-1 and ZeRO-2. Clone them before "
          "saving, or use `deepspeed.checkpoint.utils.clone_tensors_for_torch_save`.",
      .repair = "The weights are converted to safetensors, which holds only their own values.",
      .check = on_primary_sets(check),
  };
}

}  // namespace ckpt_doctor::rules::oversized_storage
