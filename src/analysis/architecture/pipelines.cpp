#include "analysis/architecture/pipelines.hpp"

#include "analysis/architecture/table.hpp"

namespace ckpt_doctor::architecture {

std::optional<Strings> needed_components(std::string_view pipeline) {
  const std::optional<Record> record = find_record(Release::diffusers, "pipeline", pipeline);
  if (!record) return std::nullopt;
  Strings names;
  for (std::size_t cell = 1; cell < record->at(0).size(); ++cell) names.emplace_back(record->at(0)[cell]);
  return names;
}

bool is_scheduler(std::string_view class_name) {
  return find_record(Release::diffusers, "scheduler", class_name).has_value();
}

bool is_diffusers_model(std::string_view class_name) {
  return find_record(Release::diffusers, "class", class_name).has_value();
}

bool may_become(std::string_view class_name, std::string_view successor) {
  const Record rows = find_record(Release::diffusers, "class", class_name).value_or(Record());
  return std::any_of(rows.begin(), rows.end(),
                     [&](const Row& row) { return row[0] == "becomes" && row[3] == successor; });
}

}  // namespace ckpt_doctor::architecture
