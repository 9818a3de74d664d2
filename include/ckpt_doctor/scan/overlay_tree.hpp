#pragma once

#include <map>
#include <set>
#include <string>

#include "ckpt_doctor/scan/file_tree.hpp"

namespace ckpt_doctor {

// A folder as it will be once some files have left it, and others, which are still elsewhere, have arrived.
class OverlayTree final : public FileTree {
 public:
  // Names are relative to `folder`. `arriving` gives the present path of each.
  OverlayTree(const std::string& folder, const Strings& leaving, const std::map<std::string, std::string>& arriving);

  [[nodiscard]] Strings list(const std::string& folder) const override;
  [[nodiscard]] FileType type_of(const std::string& path) const override;
  [[nodiscard]] std::string source_of(const std::string& path) const override;

 private:
  std::set<std::string> leaving_;
  std::map<std::string, std::string> arriving_;
};

}  // namespace ckpt_doctor
