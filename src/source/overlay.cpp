#include "source/overlay.hpp"

#include <cerrno>

#include "base/error.hpp"
#include "base/path.hpp"

namespace ckpt_doctor {

bool Overlay::gains_files(const std::string& folder) const {
  const auto first = arriving_.lower_bound(with_slash(folder));
  return first != arriving_.end() && first->first.starts_with(with_slash(folder));
}

Strings Overlay::list(const std::string& folder) const {
  Strings names = gains_files(folder) && !lower_.status(folder).exists() ? Strings() : lower_.list(folder);
  std::erase_if(names, [&](const std::string& name) { return leaving_.contains(join_path(folder, name)); });
  const std::string start = with_slash(folder);
  for (auto file = arriving_.lower_bound(start); file != arriving_.end() && file->first.starts_with(start); ++file)
    names.push_back(file->first.substr(start.size(), file->first.find('/', start.size()) - start.size()));
  std::ranges::sort(names, natural_less);
  names.erase(std::unique(names.begin(), names.end()), names.end());
  return names;
}

FileStatus Overlay::status(const std::string& path) const {
  if (arriving_.contains(path)) return upper_.status(arriving_.at(path));
  const FileStatus status = leaving_.contains(path) ? FileStatus{.error = ENOENT} : lower_.status(path);
  return !status.exists() && gains_files(path) ? FileStatus{.type = FileType::folder} : status;
}

FileStatus Overlay::link_status(const std::string& path) const {
  const FileStatus below = is_unchanged(path) ? lower_.link_status(path) : FileStatus();
  return below.exists() ? below : status(path);
}

FilePtr Overlay::open(const std::string& path) const {
  if (arriving_.contains(path)) return upper_.open(arriving_.at(path));
  if (leaving_.contains(path)) fail_to_read(path, ENOENT);
  return lower_.open(path);
}

}  // namespace ckpt_doctor
