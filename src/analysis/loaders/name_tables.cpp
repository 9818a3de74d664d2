#include "analysis/loaders/name_tables.hpp"

#include <nlohmann/json.hpp>

#include "formats/json/json.hpp"
#include "model/names.hpp"

namespace ckpt_doctor {

bool Globs::match(std::string_view text) const {
  return std::ranges::any_of(patterns, [&](const auto& pattern) { return matches_glob(pattern, text); });
}

Strings NameTables::list(const char* key) { return json::table("names.json").at(key).get<Strings>(); }
std::map<std::string, std::string> NameTables::map(const char* key) { return json::table("names.json").at(key); }

bool NameTables::is_training_state(std::string_view file) const {
  return optimizer_state.match(file) || other_training_state.match(file);
}

bool NameTables::is_embedding(std::string_view tensor) const {
  return std::ranges::any_of(embeddings, [&](const auto& end) { return ends_with_segments(tensor, end); });
}

std::optional<std::string> NameTables::unread_format(std::string_view file) const {
  for (const auto& [pattern, format] : unread_formats) {
    if (matches_glob(pattern, file)) return format;
  }
  return std::nullopt;
}

const NameTables& name_tables() {
  static const NameTables tables;
  return tables;
}

}  // namespace ckpt_doctor
