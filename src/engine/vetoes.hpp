#pragma once

#include "analysis/context/settings.hpp"
#include "model/checkpoint.hpp"
#include "model/finding.hpp"

namespace ckpt_doctor {

// Why a fix must not be applied, whichever rule offers it; empty when it may be.
std::string veto_of(const Fix& fix, const Checkpoint& checkpoint, const Settings& settings);

}  // namespace ckpt_doctor
