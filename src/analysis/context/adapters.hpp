#pragma once

#include "analysis/context/context.hpp"
#include "analysis/lora/fit.hpp"

namespace ckpt_doctor {

// A LoRA as PEFT reads it, and as it lies on its base.
struct LoraView {
  LoraView(const Checkpoint& checkpoint, const std::vector<const Tensor*>& tensors)
      : config(checkpoint), adapter(lora::read_adapter(tensors, names_of(tensors))) {}

  lora::Config config;
  lora::Adapter adapter;
  std::optional<lora::Fits> fits;  // nothing without a base
};

const LoraView& lora_of(const Context& context, const WeightSet& adapter);

// Null without a base.
const WeightSet* base_weights(const Context& context);

}  // namespace ckpt_doctor
