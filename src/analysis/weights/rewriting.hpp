#pragma once

#include <optional>
#include <string>
#include <vector>

#include "analysis/context/context.hpp"
#include "model/finding.hpp"

// Fixes that write a set again share their conditions: a pickle must be convertible, and a run that could be resumed
// must not be broken without consent.
namespace ckpt_doctor::rules {

// Why a target could not load the set's dtypes from safetensors; empty when all can.
std::string refused_dtype(const Context& context, const WeightSet& set);

// Whether a set can be written again whole, as safetensors.
bool can_be_rewritten(const Context& context, const WeightSet& set);

// These give nothing for a set that cannot.
std::optional<Fix> conversion(const Context& context, const WeightSet& set);
std::optional<Fix> renaming(const Context& context, const WeightSet& set, std::string summary, std::vector<Edit> edits);
std::optional<Fix> rewriting(const Context& context, const WeightSet& set, std::string summary,
                             std::vector<Edit> edits);

// The edit that gives a set's tensors these names, in their order. Nothing if two would collide.
std::optional<edit::Rename> rename_to(const Context& context, const WeightSet& set, const Strings& names);

}  // namespace ckpt_doctor::rules
