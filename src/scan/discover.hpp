#pragma once

#include <functional>
#include <string>

#include "base/reading.hpp"
#include "model/checkpoint.hpp"

namespace ckpt_doctor {

enum class Placement {
  named,   // the path itself, or a component of the pipeline there
  linked,  // a component that is a link to a folder: copied under --output, and never changed in place
  nested
};

struct Discovery {
  std::function<void(Checkpoint, Placement)> take;
  std::function<bool(const std::string& path)> is_excluded = [](const std::string& /*path*/) { return false; };
};

// Scans each checkpoint at or below `path`, parents first. A file that loaders find by its name means nothing apart
// from its folder, so for such a file that one folder is scanned.
void discover(const Source& source, const std::string& path, const Discovery& discovery);

}  // namespace ckpt_doctor
