#include "analysis/architecture/renames.hpp"

#include <algorithm>

namespace ckpt_doctor::architecture {

LoadRenames::LoadRenames(Release release, std::string_view class_name) {
  for (const Row& row : find_record(release, "class", class_name).value_or(Record())) {
    if (row[0] != "renames") continue;
    for (const Row& rename : shared_record(row[1]))
      renames_.push_back({Regex(rename[0]), split(rename[1], '|'), rename[2]});
  }
}

std::string LoadRenames::apply(std::string name) const {
  for (const Rename& rename : renames_) {
    const auto scope = std::find_if(rename.scopes.begin(), rename.scopes.end(),
                                    [&](std::string_view prefix) { return name.starts_with(prefix); });
    if (scope == rename.scopes.end()) continue;
    name = std::string(*scope) + rename.pattern.replace_first(name.substr(scope->size()), rename.replacement);
  }
  return name;
}

}  // namespace ckpt_doctor::architecture
