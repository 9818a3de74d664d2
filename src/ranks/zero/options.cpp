#include "ranks/zero/options.hpp"

#include <nlohmann/json.hpp>

#include "formats/json/json.hpp"

namespace ckpt_doctor::zero {
namespace {

bool is_switched_on(pickle::Value value) {
  using Kind = pickle::Value::Kind;
  if (value.kind() == Kind::list || value.kind() == Kind::dict) return !value.object()->items.empty();
  return !value.is_none() && value.integer() != 0;
}

std::string first_unlisted(pickle::Value mapping, const Strings& known) {
  for (const auto& [key, value] : mapping.pairs()) {
    std::string_view name = key.raw_text().substr(0, 80);
    // DeepSpeed takes many options with this prefix too.
    if (constexpr std::string_view prefix = "stage3_"; name.starts_with(prefix)) name.remove_prefix(prefix.size());
    if (is_switched_on(value) && !contains(known, name)) return json::quote(key.raw_text().substr(0, 80));
  }
  return "";
}

}  // namespace

std::string unknown_option(pickle::Value optimizer_file) {
  const Json& table = json::table("deepspeed.json");
  static const Strings entries = json::find_strings(table, "/optimizer_state");
  static const Strings options = json::find_strings(table, "/zero_options");
  const std::string entry = first_unlisted(optimizer_file["optimizer_state_dict"], entries);
  return entry.empty() ? first_unlisted(optimizer_file["ds_config"]["zero_optimization"], options) : entry;
}

}  // namespace ckpt_doctor::zero
