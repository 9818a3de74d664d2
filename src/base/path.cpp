#include "base/path.hpp"

#include <algorithm>

namespace ckpt_doctor {

std::string join_path(std::string_view folder, std::string_view name) {
  if (folder.empty() || name.empty()) return std::string(folder.empty() ? name : folder);
  return with_slash(folder).append(name);
}

std::string path_below(std::string_view folder, std::string_view name) {
  return join_path(folder == "." && !name.empty() ? "" : folder, name);
}

std::string with_slash(std::string_view folder) { return std::string(folder).append(folder.ends_with('/') ? "" : "/"); }

std::string parent_of(std::string_view path) {
  const std::size_t slash = path.rfind('/');
  if (slash == std::string_view::npos) return ".";
  return std::string(path.substr(0, std::max<std::size_t>(slash, 1)));
}

std::string folder_in(std::string_view name) { return has(name, "/") ? parent_of(name) : ""; }

std::string_view base_name(std::string_view path) { return path.substr(path.rfind('/') + 1); }

std::string top_of(std::string_view name) { return std::string(name.substr(0, name.find('/'))); }

bool stays_inside(std::string_view name) {
  const auto parts = split(name, '/');
  return !has(name, std::string_view("\0", 1)) && std::none_of(parts.begin(), parts.end(), [](auto part) {
    return is_one_of(part, {"", ".", ".."});
  });
}

std::optional<std::string> relative_path(std::string_view root, std::string_view path) {
  if (path == root) return "";
  const std::string start = with_slash(root);
  return path.starts_with(start) ? std::optional(std::string(path.substr(start.size()))) : std::nullopt;
}

}  // namespace ckpt_doctor
