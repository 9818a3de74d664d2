#include "analysis/architecture/renames.hpp"

#include <algorithm>

#include "base/regex.hpp"

namespace ckpt_doctor::architecture {
namespace {

struct LoadRename {
  Regex pattern;
  std::vector<std::string_view> scopes;  // it applies to what follows the first of these that begins the name
  std::string_view replacement;
};

std::string renamed_by(const std::vector<LoadRename>& renames, std::string name) {
  for (const LoadRename& rename : renames) {
    const auto scope = std::find_if(rename.scopes.begin(), rename.scopes.end(),
                                    [&](std::string_view prefix) { return name.starts_with(prefix); });
    if (scope == rename.scopes.end()) continue;
    name = std::string(*scope) + rename.pattern.replace_first(name.substr(scope->size()), rename.replacement);
  }
  return name;
}

std::vector<LoadRename> renames_of(Release release, std::string_view class_name) {
  std::vector<LoadRename> renames;
  for (const Row& row : find_record(release, "class", class_name).value_or(Record())) {
    if (row[0] != "renames") continue;
    for (const Row& rename : shared_record(row[1]))
      renames.push_back({Regex(rename[0]), split(rename[1], '|'), rename[2]});
  }
  return renames;
}

}  // namespace

Strings names_as_loaded(const Strings& names, Release release, std::string_view class_name) {
  const std::vector<LoadRename> renames = renames_of(release, class_name);
  return transformed(names, [&](const std::string& name) { return renamed_by(renames, name); });
}

std::optional<StoredTensors> with_load_renames(const StoredTensors& stored, Release release,
                                               std::string_view class_name,
                                               const std::function<bool(std::size_t)>& is_candidate) {
  const std::vector<LoadRename> renames = renames_of(release, class_name);
  StoredTensors::Aliases aliases;
  for (std::size_t place = 0; place < stored.size() && !renames.empty(); ++place) {
    if (!is_candidate(place)) continue;
    if (std::string alias = renamed_by(renames, std::string(stored.name(place))); alias != stored.name(place))
      aliases.emplace_back(std::move(alias), place);
  }
  if (aliases.empty()) return std::nullopt;
  StoredTensors renamed = stored;
  renamed.add_aliases(std::move(aliases));
  return renamed;
}

}  // namespace ckpt_doctor::architecture
