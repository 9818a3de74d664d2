#pragma once

#include <optional>
#include <string>

#include "ckpt_doctor/engine/options.hpp"

namespace ckpt_doctor {

// A command line, parsed and checked.
struct Invocation {
  std::string command = "check";
  Strings operands;
  Options options;

  // These replace the config file's lists, so being given matters even when empty.
  bool has_select = false;
  bool has_ignore = false;
  bool has_targets = false;

  bool fix = false;
  bool dry_run = false;
  bool recursive = false;
  bool strict = false;
  bool staged = false;
  bool yes = false;
  bool wants_help = false;
  bool wants_version = false;
  std::string output;
  std::string format = "text";
  std::optional<unsigned> jobs;

  // The flags that shape a repair, as they were given, for suggesting the next command.
  std::string shaping_flags;
};

// Throws Error with what is wrong and, for a typo, the nearest spelling.
Invocation parse_invocation(const Strings& arguments);

std::string help_text();

unsigned parse_jobs(std::string_view source, const std::string& text);

}  // namespace ckpt_doctor
