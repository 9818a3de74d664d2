#include "source/overlay.hpp"

#include <cerrno>

#include "base/error.hpp"
#include "base/path.hpp"

namespace ckpt_doctor {

Strings Overlay::list(const std::string& folder) const {
  Strings names = lower_.list(folder);
  std::erase_if(names, [&](const std::string& name) { return !is_unchanged(join_path(folder, name)); });
  for (const auto& [path, present_path] : arriving_) {
    if (path == join_path(folder, base_name(path))) names.emplace_back(base_name(path));
  }
  std::sort(names.begin(), names.end(), natural_less);
  return names;
}

FileStatus Overlay::status(const std::string& path) const {
  if (arriving_.contains(path)) return upper_.status(arriving_.at(path));
  return leaving_.contains(path) ? FileStatus{.error = ENOENT} : lower_.status(path);
}

FileStatus Overlay::link_status(const std::string& path) const {
  return is_unchanged(path) ? lower_.link_status(path) : status(path);
}

FilePtr Overlay::open(const std::string& path) const {
  if (arriving_.contains(path)) return upper_.open(arriving_.at(path));
  if (leaving_.contains(path)) fail_to_read(path, ENOENT);
  return lower_.open(path);
}

}  // namespace ckpt_doctor
