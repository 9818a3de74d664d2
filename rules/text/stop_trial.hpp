#pragma once

#include "engine/rule.hpp"

namespace ckpt_doctor::rules::stop_token {

// Judges what a model wanted to write at the end of an answer.
void check_trials(const Context& context, Findings& findings);

}  // namespace ckpt_doctor::rules::stop_token
