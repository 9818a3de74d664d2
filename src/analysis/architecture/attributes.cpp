#include "analysis/architecture/attributes.hpp"

#include <nlohmann/json.hpp>

#include "analysis/architecture/evaluator.hpp"

namespace ckpt_doctor::architecture {
namespace {

nlohmann::json plain_json_of(const Value& value) {
  if (value.is<std::nullptr_t>()) return nullptr;
  if (value.is<bool>()) return value.integer() != 0;
  if (value.is_integer())
    return value.integer() >= 0 ? nlohmann::json(static_cast<std::uint64_t>(value.integer()))
                                : nlohmann::json(value.integer());
  if (value.is_number()) return value.number();
  if (value.is<std::string_view>()) return value.text();
  return transformed(value.list(), plain_json_of);
}

}  // namespace

nlohmann::json attributes_of(Release release, std::string_view model_type, const nlohmann::json& config,
                             const std::function<bool(std::string_view)>& is_wanted) {
  nlohmann::json attributes = nlohmann::json::object();
  const auto type = find_record(release, "type", model_type);
  if (!type || !find_record(release, "config", type->at(0)[0]) || !config.is_object()) return attributes;
  ExpressionParser parser;
  Evaluator evaluator(release, parser);
  Config& loaded = evaluator.load(type->at(0)[0], config);
  for (const Row& row : loaded.schema->fields) {
    try {
      if (row[0] != "alias" && is_wanted(row[1]))
        attributes.emplace(row[1], plain_json_of(evaluator.evaluate(parser.parse(row[1]), loaded)));
    } catch (const Undecidable&) {
      continue;  // it stays unknown
    }
  }
  return attributes;
}

}  // namespace ckpt_doctor::architecture
