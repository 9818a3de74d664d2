#pragma once

#include "engine/rule.hpp"

namespace ckpt_doctor::rules::config_mismatch {

// The faults that are reported under the name config-mismatch, one to a file.

void check_size(const Context& context, const WeightSet& model, Findings& findings);
void check_class_name(const Context& context, const WeightSet& model, Findings& findings);
void check_quantization(const Context& context, const WeightSet& model, Findings& findings);
void check_model_type(const Context& context, Findings& findings);
void check_fields(const Context& context, Findings& findings);
void check_layer_types(const Context& context, Findings& findings);
void check_rope(const Context& context, Findings& findings);

}  // namespace ckpt_doctor::rules::config_mismatch
