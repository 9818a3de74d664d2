#pragma once

#include <vector>

#include "api/bases.hpp"
#include "api/places.hpp"
#include "ckpt_doctor/report.hpp"

namespace ckpt_doctor {

enum class RunKind { check, check_staged, repair };

// Finds the checkpoints at some places, judges them, and for a repair changes them.
Report run_over(const std::vector<Place>& places, RunKind kind, const Options& options, Bases& bases);

}  // namespace ckpt_doctor
