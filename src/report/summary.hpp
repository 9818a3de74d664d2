#pragma once

#include "base/text.hpp"
#include "ckpt_doctor/report.hpp"

namespace ckpt_doctor {

// The sentences with which a text report ends a checkpoint, and a run.

// What follows the checkpoint's path: "2 errors, repairable."
std::string verdict_sentence(const CheckpointReport& checkpoint);
// What follows that, when a version of transformers that is no target would not load the folder as its writer does.
std::string version_sentence(const CheckpointReport& checkpoint);
// What was checked, unless the verdict has said so, and what was not.
Strings coverage_sentences(const CheckpointReport& checkpoint);
std::string totals_sentence(const Report& report);

// The components that are worse off than their pipeline's own folder.
Strings faulty_components(const CheckpointReport& checkpoint);

// Whether an error or warning that is not fixed passes the test.
bool any_open(const CheckpointReport& checkpoint, bool (*test)(const ReportedFinding&));

}  // namespace ckpt_doctor
