#pragma once

#include "base/error.hpp"

namespace ckpt_doctor {

// Runs a step whose failure is not the one to report, such as cleaning up after another.
template <typename Step>
void try_to(Step step) {
  try {
    step();
  } catch (const Error&) {
    return;
  }
}

}  // namespace ckpt_doctor
