#pragma once

#include <functional>
#include <string>

#include "base/reading.hpp"
#include "model/checkpoint.hpp"
#include "read/folder_reader.hpp"

namespace ckpt_doctor {

enum class Placement {
  named,   // the path itself, or a component of the pipeline there
  linked,  // a component that is a link to a folder: copied under --output, and never changed in place
  nested
};

struct Discovery {
  // Gets each checkpoint, and returns the step that records it. The steps run in the order of the folders.
  using Step = std::function<void()>;
  std::function<Step(Checkpoint, Placement)> examine;
  std::function<bool(const std::string& path)> is_excluded = [](const std::string& /*path*/) { return false; };
  // Whether those two may be called for several folders at once. If not, each step runs before the next scan.
  bool is_concurrent = false;
  std::shared_ptr<TokenizerFiles> tokenizers{};
};

// Scans each checkpoint at or below `path`, parents first. A file that loaders find by its name means nothing apart
// from its folder, so for such a file that one folder is scanned.
void discover(const Source& source, const std::string& path, const Discovery& discovery);

}  // namespace ckpt_doctor
