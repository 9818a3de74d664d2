#pragma once

#include <optional>
#include <string>

#include "ckpt_doctor/report.hpp"
#include "write/disk.hpp"
#include "write/plan.hpp"
#include "write/session.hpp"

namespace ckpt_doctor {

// Carries out a plan as one transaction. On failure the folder is as it was, or has a journal that says so.
Changes commit_repair(Disk& disk, const Plan& plan);

// Completes a repair that was stopped while moving files, or discards one that had not begun to.
Changes finish_interrupted_repair(Disk& disk, const std::string& folder);

// Takes back the last repair, finished or not, and returns what that had changed. Nothing when there is none.
// With a name in `only_of`, it fails unless that repair changed this file.
std::optional<Changes> undo_repair(Disk& disk, const std::string& folder, const std::string& only_of);

}  // namespace ckpt_doctor
