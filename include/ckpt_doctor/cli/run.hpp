#pragma once

#include <functional>
#include <iosfwd>
#include <string>

#include "ckpt_doctor/io/text.hpp"
#include "ckpt_doctor/repair/disk.hpp"

namespace ckpt_doctor {

// Everything outside the files that a run touches, so that tests can run commands in their own process.
struct Surroundings {
  std::istream& in;
  std::ostream& out;
  std::ostream& err;
  Disk& disk;
  bool is_input_terminal = false;
  bool is_output_terminal = false;
  std::function<std::string(const char*)> variable = [](const char* /*name*/) { return std::string(); };
  std::function<std::int64_t()> now_ns = [] { return std::int64_t{0}; };  // since 1970, as files have it
};

enum ExitStatus : int { no_error_remains = 0, error_remains = 1, could_not_work = 2 };

// Runs one command line, given without the program's name.
ExitStatus run(const Strings& arguments, Surroundings& surroundings);

}  // namespace ckpt_doctor
