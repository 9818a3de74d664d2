#pragma once

#include "ckpt_doctor/report.hpp"
#include "model/trial.hpp"

namespace ckpt_doctor::rules {

// What is wrong with the text that a model computes.
struct Garbling {
  Severity severity = Severity::error;
  std::string message;
  std::string detail{};
  std::string help{};
  Strings layers{};
  std::string doubt{};  // a clause on why the run proves nothing either way
};

// Nothing for a model that works, or was not run. docs/reference/run.md has the figures behind the thresholds.
std::optional<Garbling> garbling_in(const Trial& trial);

}  // namespace ckpt_doctor::rules
