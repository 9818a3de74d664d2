#pragma once

#include "base/error.hpp"
#include "base/text.hpp"
#include "ckpt_doctor/options.hpp"

namespace ckpt_doctor {

// Throws Error for an empty path.
inline std::string without_trailing_slashes(std::string path) {
  if (path.empty()) fail("an empty PATH was given; is a variable unset?");
  while (path.size() > 1 && path.ends_with('/')) path.pop_back();
  return path;
}

// The subject's paths in that form. Throws Error for one that is not there.
inline Strings existing_paths(const Subject& subject) {
  Strings paths;
  for (const std::string& given : subject.paths) {
    const std::string& path = paths.emplace_back(without_trailing_slashes(given));
    // A link to nothing is there, and gets a finding.
    const FileStatus status = subject.source->status(path);
    if (status.type == FileType::inaccessible || !(status.exists() || subject.source->link_status(path).exists()))
      fail("{}: {}", path, system_message(status.error));
  }
  return paths;
}

}  // namespace ckpt_doctor
