#pragma once

#include "report/saves.hpp"

// The sentences with which a text report ends.
namespace ckpt_doctor {

// "2 errors and 1 warning", of those that are not fixed.
std::string tally_of(const Parts& parts);
// The targets that do not take the model, if nothing else keeps it from being repaired.
Strings refusing_targets(const Parts& parts);

// What follows the path: "2 errors, repairable."
std::string verdict_sentence(const Parts& parts);
// The named targets with their versions, and the base: "for vLLM (0.36.0)". Empty if there are none.
std::string scope_clause(const Parts& parts);

// Each is empty if there is nothing to say.
std::string checked_sentence(const Coverage& coverage);
enum class Reasons { none, short_for_flags, all };
std::string unchecked_sentence(const std::vector<Save>& saves, Reasons reasons);
// That a version of transformers which is no target would not load the folder as its writer does.
std::string version_sentence(const Parts& parts, bool are_many);

// Whether an error or warning that is not fixed passes the test.
bool any_open(const CheckpointReport& checkpoint, bool (*test)(const ReportedFinding&));

}  // namespace ckpt_doctor
