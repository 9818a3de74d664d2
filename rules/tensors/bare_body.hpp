#pragma once

#include <optional>

#include "analysis/context/audits.hpp"
#include "analysis/context/context.hpp"

namespace ckpt_doctor::rules {

// Puts the prefix before the names of a model's bare body. Nothing when they cannot all be told from the head's.
std::optional<edit::Rename> prefixing(const Context& context, const WeightSet& model,
                                      const architecture::BareBody& body);

}  // namespace ckpt_doctor::rules
