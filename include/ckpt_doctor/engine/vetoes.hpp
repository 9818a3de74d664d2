#pragma once

#include "ckpt_doctor/engine/options.hpp"
#include "ckpt_doctor/model/checkpoint.hpp"
#include "ckpt_doctor/model/finding.hpp"

namespace ckpt_doctor {

// Why a fix must not be applied, whichever rule offers it; empty when it may be.
std::string veto_of(const Fix& fix, const Checkpoint& checkpoint, const Options& options);

}  // namespace ckpt_doctor
