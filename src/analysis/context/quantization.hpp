#pragma once

#include "analysis/architecture/packed_weights.hpp"
#include "analysis/architecture/quantization.hpp"
#include "analysis/context/context.hpp"

namespace ckpt_doctor {

struct QuantizationSettings {
  std::shared_ptr<const Json> settings;               // with the names that transformers gives them
  std::string method;                                 // empty when they name none
  const architecture::SideFile* side_file = nullptr;  // null for config.json
};

std::optional<QuantizationSettings> quantization_settings(const Checkpoint& checkpoint);

// A set's quantized weights, judged by those settings.
const architecture::PackedWeights& packed_weights(const Context& context, const WeightSet& set);

// Whether a tensor's dtype is that of a float, and its bytes are packed integers.
bool is_packed_into_floats(const Context& context, const WeightSet& set, const Tensor& tensor);

}  // namespace ckpt_doctor
