#pragma once

#include "analysis/context/settings.hpp"
#include "base/path.hpp"
#include "ckpt_doctor/options.hpp"

namespace ckpt_doctor {

inline constexpr std::string_view settings_name = ".ckpt-doctor.toml";

// What applies to one path: the nearest .ckpt-doctor.toml at or above it, overridden by the options.
struct PathSettings {
  Settings settings;
  std::string root;  // the file's folder, to which `excluded` is relative
  Strings excluded;
  Strings skipped;  // a sentence for each way in which the file narrows the rules

  [[nodiscard]] bool excludes(const std::string& resolved_path) const;
  [[nodiscard]] std::string file() const { return join_path(root, settings_name); }
};

// Throws Error for an option that is not valid, and for such a file, with its line.
PathSettings settings_for(const Source& source, const std::string& path, const Options& options);

}  // namespace ckpt_doctor
