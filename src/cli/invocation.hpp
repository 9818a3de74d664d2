#pragma once

#include <optional>

#include "base/text.hpp"
#include "ckpt_doctor/options.hpp"

namespace ckpt_doctor {

// A command line, parsed and checked.
struct Invocation {
  std::string command = "check";
  Strings operands;
  Subject subject;  // the operands as paths
  Options options;
  bool fix = false;
  bool strict = false;
  bool yes = false;
  bool chat = false;
  bool with_text = false;
  bool wants_help = false;
  bool wants_version = false;
  std::string format = "text";
  std::optional<unsigned> jobs;
};

// Throws Error with what is wrong and, for a typo, the nearest spelling.
Invocation parse_invocation(const Strings& arguments);
std::string help_text();
unsigned parse_jobs(std::string_view source, const std::string& text);

}  // namespace ckpt_doctor
