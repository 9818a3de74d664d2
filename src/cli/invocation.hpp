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
  bool quiet = false;
  bool verbose = false;
  bool yes = false;
  bool chat = false;
  bool with_text = false;
  bool wants_help = false;
  std::string help_topic;
  bool wants_version = false;
  std::string format = "text";
  std::optional<unsigned> jobs;
};

// Throws Error with what is wrong and, for a typo, the nearest spelling.
Invocation parse_invocation(const Strings& arguments);
// The spelling and the meaning of those flags, or of all that the command takes.
std::vector<std::pair<std::string, std::string>> describe(const std::string& command, const Strings& flags);
unsigned parse_jobs(std::string_view source, const std::string& text);

}  // namespace ckpt_doctor
