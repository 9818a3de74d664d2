#pragma once

#include "analysis/context/quantization.hpp"
#include "engine/rule.hpp"

// The parts of quantization-mismatch.
namespace ckpt_doctor::rules::quantization_mismatch {

// Whether transformers learns from config.json that the weights are quantized.
void check_declaration(const Context& context, const WeightSet& set, const std::optional<QuantizationSettings>& stated,
                       Findings& findings);
// The list of modules that stay floats, against those that did.
void check_exclusions(const Context& context, const WeightSet& set, const QuantizationSettings& stated,
                      Findings& findings);

}  // namespace ckpt_doctor::rules::quantization_mismatch
