#pragma once

#include <optional>

#include "analysis/context/settings.hpp"
#include "ckpt_doctor/report.hpp"
#include "model/draft.hpp"

namespace ckpt_doctor {

// Runs the rules, and puts what they found into the report. Returns the repaired model, if there is one.
std::optional<Draft> diagnose_into(CheckpointReport& report, Checkpoint checkpoint, const Settings& settings);

}  // namespace ckpt_doctor
