#pragma once

#include <string>

#include "base/text.hpp"

namespace ckpt_doctor {

struct Redirections {
  std::string input = "/dev/null";
  std::string output = "/dev/null";
  std::string errors = "/dev/null";
};

// Runs a program from PATH, without a shell, and returns its exit status. Throws Error if it cannot be started.
int run_program(const Strings& words, const Redirections& files);

}  // namespace ckpt_doctor
