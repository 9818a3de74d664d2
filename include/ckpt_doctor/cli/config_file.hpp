#pragma once

#include <string>

#include "ckpt_doctor/cli/invocation.hpp"

namespace ckpt_doctor {

// The options for one path: the nearest .ckpt-doctor.toml at or above it, overridden by the flags.
struct Settings {
  Options options;
  std::string root;  // the config file's folder, to which `excluded` is relative
  Strings excluded;

  [[nodiscard]] bool excludes(const std::string& path) const;
};

// Throws Error, naming the file and the line, for a config file that is not valid.
Settings settings_for(const Invocation& invocation, const std::string& path);

}  // namespace ckpt_doctor
