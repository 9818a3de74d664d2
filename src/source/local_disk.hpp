#pragma once

#include "base/path.hpp"
#include "ckpt_doctor/source.hpp"

namespace ckpt_doctor {

// Only sources, repairs and the library's entry points include this. A check reads from the Source that it is given.

// Absolute and free of links, as far as the path exists.
std::string resolved_path(const std::string& path);
FileStatus status_of(const std::string& path);       // follows a link
FileStatus link_status_of(const std::string& path);  // does not
FileStatus status_of_descriptor(int descriptor);
// The names in a folder, in natural order. Throws ReadError.
Strings list_folder(const std::string& path);
std::optional<std::string> link_target_of(const std::string& path);
bool is_writable(const std::string& folder);

class LocalDisk : public Source {
 public:
  [[nodiscard]] Strings list(const std::string& folder) const override { return list_folder(folder); }
  [[nodiscard]] FileStatus status(const std::string& path) const override { return status_of(path); }
  [[nodiscard]] FilePtr open(const std::string& path) const override;
  [[nodiscard]] std::vector<FolderEntry> entries(const std::string& folder) const override;
  [[nodiscard]] FilePtr open_regular(const std::string& path) const override;
  [[nodiscard]] FileStatus link_status(const std::string& path) const override { return link_status_of(path); }
  [[nodiscard]] std::optional<std::string> link_target(const std::string& path) const override {
    return link_target_of(path);
  }
  [[nodiscard]] std::string resolved(const std::string& path) const override { return resolved_path(path); }
};

}  // namespace ckpt_doctor
