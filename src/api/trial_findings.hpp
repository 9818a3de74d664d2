#pragma once

#include "ckpt_doctor/report.hpp"
#include "model/trial.hpp"

// A fault that both the files and a run show is reported once.
namespace ckpt_doctor {

// Adds the library's words to each finding that foretold them, and the known cause to each other failure.
void match_load_failures(Trial& trial, CheckpointReport& report);

void add_trial_findings(std::vector<ReportedFinding> findings, CheckpointReport& report);

}  // namespace ckpt_doctor
