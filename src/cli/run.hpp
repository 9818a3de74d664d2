#pragma once

#include <iosfwd>

#include "base/text.hpp"
#include "ckpt_doctor/options.hpp"

namespace ckpt_doctor {

// What a command line runs in, so that tests can run one in their own process.
struct Environment {
  std::istream& in;
  std::ostream& out;
  std::ostream& err;
  Runtime runtime;
  bool is_input_terminal = false;
  bool is_output_terminal = false;
  std::size_t width = 0;  // of that terminal
};

enum ExitStatus : int { no_error_remains = 0, error_remains = 1, could_not_work = 2 };

// Runs one command line, given without the program's name.
ExitStatus run(const Strings& arguments, Environment& environment);

}  // namespace ckpt_doctor
