#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "analysis/architecture/table.hpp"
#include "base/regex.hpp"
#include "base/text.hpp"

namespace ckpt_doctor::architecture {

// The renames that transformers 5 applies to a class's stored names as it loads them. They admit more spellings than
// the ones that it saves, such as those of a model's own publisher.
class LoadRenames {
 public:
  LoadRenames(Release release, std::string_view class_name);

  [[nodiscard]] std::string apply(std::string name) const;

 private:
  struct Rename {
    Regex pattern;
    std::vector<std::string_view> scopes;  // it applies to what follows the first of these that begins the name
    std::string_view replacement;
  };

  std::vector<Rename> renames_;
};

}  // namespace ckpt_doctor::architecture
