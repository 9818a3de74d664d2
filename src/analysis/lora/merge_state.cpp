#include "analysis/lora/merge_state.hpp"

#include <array>
#include <cmath>

#include "analysis/lora/updates.hpp"
#include "values/compare.hpp"

namespace ckpt_doctor::lora {
namespace {

MergeState state_of(const Placement& placement, const Fit& fit, const Config& config, const BaseModel& base) {
  const Module& module = *placement.module;
  if (module.down->element_count() == 0 || module.up->element_count() == 0) return MergeState::unknown;
  const auto [parameter, update] = updates_of(placement, fit, config).at(0);
  const Parameter* there = base.find(parameter->names.back());
  const Tensor* before = there != nullptr ? base.tensor_of(*there) : nullptr;
  const Tensor* now = fit.values_of(*parameter);
  if (before == nullptr || now == nullptr || before->shape() != now->shape() ||
      !std::ranges::all_of(std::array{before, now, module.down, module.up, update.magnitudes ? module.magnitudes : now},
                           [](const Tensor* tensor) { return can_cast(tensor->stored_dtype); }))
    return MergeState::unknown;
  if (module.magnitudes == nullptr && module.bias == nullptr &&
      (holds_only_zeros(*module.up) || holds_only_zeros(*module.down)))
    return MergeState::zero;
  const Tensor wanted = with_update(*before, update, DType::f32);
  ChangeSample sample;
  sample.add(*before, wanted, *now);
  // An embedding's update is zero in the rows of tokens that the run never saw.
  for (std::uint64_t first = 0; sample.wanted == 0 && first < before->element_count(); first += ChangeSample::length)
    sample.add(*before, wanted, *now, first);
  if (sample.wanted == 0) return MergeState::unknown;
  if (sample.products > 0.5 * std::sqrt(sample.wanted * sample.found)) return MergeState::added;
  // An update that was added and lost in rounding looks pending too, and is then lost in the same way again.
  constexpr double rounding = 0x1p-16;  // of bfloat16, squared
  return sample.found <= rounding * sample.values ? MergeState::pending : MergeState::unknown;
}

}  // namespace

std::vector<MergeState> merge_states(const Fit& fit, const Config& config, const Json& base_config,
                                     const std::vector<const Tensor*>& base_tensors) {
  std::vector<MergeState> states;
  try {
    const BaseModel base = fit.base->class_name.empty()
                               ? BaseModel(base_config, base_tensors)
                               : BaseModel(fit.base->release, fit.base->class_name, base_config, base_tensors);
    for (const Placement& placement : fit.placements) states.push_back(state_of(placement, fit, config, base));
  } catch (const architecture::Undecidable&) {
    states.assign(fit.placements.size(), MergeState::unknown);
  }
  return states;
}

}  // namespace ckpt_doctor::lora
