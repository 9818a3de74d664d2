#pragma once

#include "engine/rule.hpp"

namespace ckpt_doctor::rules {

// Whether the config is that of a Dense module of sentence-transformers, which describes all of its tensors.
bool is_dense_module(const Json& config);
bool is_timm_model(const Json& config);

// Compares the layers that those two kinds of config give the size of.
void check_stated_heads(const Context& context, const WeightSet& set, Findings& findings);

}  // namespace ckpt_doctor::rules
