#include "analysis/architecture/dispensable.hpp"

#include <fmt/format.h>

#include <nlohmann/json.hpp>

#include "base/embedded.hpp"
#include "formats/json/json.hpp"
#include "model/names.hpp"

namespace ckpt_doctor::architecture {
namespace {

// After a row's kind and name come its conditions: `if` or `unless`, a pointer, and a glob of the value's JSON text.
bool meets_conditions(const Row& row, const Json& config) {
  for (std::size_t cell = 2; cell < row.size(); cell += 3) {
    const Json* value = json::find(config, row[cell + 1]);
    if ((value != nullptr && matches_glob(row[cell + 2], json::excerpt(*value))) != (row[cell] == "if")) return false;
  }
  return true;
}

}  // namespace

Dispensable::Dispensable(Release release, std::string_view class_name, const nlohmann::json& config) {
  if (release == Release::diffusers) return;
  const std::string_view file =
      embedded::table(fmt::format("architectures/dispensable{}.txt", is_version_5(release) ? 5 : 4));
  // from_pretrained of version 5 unfreezes every parameter, so a fine-tune trains the sinusoids too.
  const std::string writer = json::find_string(config, "/transformers_version").value_or("");
  const bool trains_all = parse_number(first_segment(writer)).value_or(0) >= 5;
  for (const Row& row : find_record(file, fmt::format("class {}", class_name)).value_or(Record())) {
    if (!meets_conditions(row, config) || (trains_all && row[0] == "rebuilt" && row[1].ends_with(".weight"))) continue;
    globs_.emplace_back(row[1], row[0] == "rebuilt"  ? Absence::rebuilt
                                : row[0] == "unused" ? Absence::unused
                                                     : Absence::pooler);
  }
}

Absence Dispensable::absence_of(std::string_view name_in_memory) const {
  for (const auto& [glob, absence] : globs_) {
    if (matches_glob(glob, name_in_memory)) return absence;
  }
  return Absence::damage;
}

}  // namespace ckpt_doctor::architecture
