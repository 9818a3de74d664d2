#include "ckpt_doctor/scan/overlay_tree.hpp"

#include <algorithm>

namespace ckpt_doctor {

OverlayTree::OverlayTree(const std::string& folder, const Strings& leaving,
                         const std::map<std::string, std::string>& arriving) {
  for (const std::string& name : leaving) leaving_.insert(join_path(folder, name));
  for (const auto& [name, source] : arriving) arriving_[join_path(folder, name)] = source;
}

Strings OverlayTree::list(const std::string& folder) const {
  Strings names = FileTree::list(folder);
  std::erase_if(names, [&](const std::string& name) {
    return leaving_.contains(join_path(folder, name)) || arriving_.contains(join_path(folder, name));
  });
  for (const auto& [path, source] : arriving_) {
    if (path == join_path(folder, base_name(path))) names.emplace_back(base_name(path));
  }
  std::sort(names.begin(), names.end(), natural_less);
  return names;
}

FileType OverlayTree::type_of(const std::string& path) const {
  if (arriving_.contains(path)) return FileTree::type_of(arriving_.at(path));
  return leaving_.contains(path) ? FileType::absent : FileTree::type_of(path);
}

std::string OverlayTree::source_of(const std::string& path) const {
  return arriving_.contains(path) ? arriving_.at(path) : path;
}

}  // namespace ckpt_doctor
