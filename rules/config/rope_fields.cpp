#include "rules/config/rope_fields.hpp"

#include <nlohmann/json.hpp>

#include "formats/json/json.hpp"

namespace ckpt_doctor::rules::config_mismatch {

std::optional<RopeFields> RopeFields::of(const std::string& model_type, bool is_for_4_39) {
  const Json& table = json::table("rope.json");
  RopeFields fields;
  for (const std::string& release : is_for_4_39 ? Strings{"4.57", "4.39"} : Strings{"4.57"}) {
    if (table.at(release).contains(model_type))
      fields.releases_.emplace_back(release, &table.at(release).at(model_type));
  }
  return fields.releases_.empty() ? std::nullopt : std::optional(fields);
}

bool RopeFields::has(const std::string& setting) const { return releases_.front().second->contains(setting); }

std::string RopeFields::name_of(const std::string& setting) const {
  return json::find_string(*releases_.front().second, "/" + setting + "/0").value_or("partial_rotary_factor");
}

bool RopeFields::is_default(const std::string& setting, const Json& value) const {
  const Json without_field = setting == "partial" ? Json(1) : Json();
  return std::ranges::all_of(releases_, [&](const auto& release) {
    return value == (release.second->contains(setting) ? release.second->at(setting).at(1) : without_field);
  });
}

Strings RopeFields::scaling_keys() const { return json::find_strings(*releases_.back().second, "/scaling_keys"); }

bool RopeFields::is_unscaled(const std::string& kind) const {
  return kind == "default" || kind == json::find_string(*releases_.front().second, "/unscaled");
}

bool RopeFields::is_tried() const {
  return std::ranges::all_of(releases_, [](const auto& release) { return release.second->contains("obeys"); });
}

bool RopeFields::is_idle(const std::string& setting) const {
  return contains(json::find_strings(*releases_.front().second, "/idle"), setting);
}

std::string RopeFields::release_ignoring(const std::string& setting) const {
  for (const auto& [release, fields] : releases_) {
    if (fields->contains("obeys") && !contains(json::find_strings(*fields, "/obeys"), setting)) return release;
  }
  return "";
}

}  // namespace ckpt_doctor::rules::config_mismatch
