// A GGUF file's keys in the terms of the config that they were converted from.

#include <cmath>

#include "formats/gguf/file_cursor.hpp"
#include "formats/gguf/keys.hpp"
#include "formats/gguf/model.hpp"
#include "formats/json/json.hpp"

namespace ckpt_doctor::gguf {
namespace {

std::map<std::string, std::string> keys_by_setting(const std::string& architecture) {
  const Json& table = json::table("comparison.json");
  Json keys = table.at("keys_of_all");
  if (table.at("converter").contains(architecture)) keys.update(table.at("keys_of_tested"));
  return keys;
}

Json number_at(const GgufModel& model, std::string_view key) {
  const GgufValue* value = model.header.find(model.key(key));
  const auto real = value != nullptr ? value->real() : std::nullopt;
  if (!real) return nullptr;
  // The shortest text of a float is the number that the converter was given.
  if (value->is(GgufScalar::f32) && std::isfinite(*real))
    return Json::parse(fmt::format("{}", static_cast<float>(*real)));
  return value->number() ? Json(value->number().value_or(0)) : Json(*real);
}

// The converter turns Llama 3's scaling into a divisor for each frequency. That of the lowest is the factor.
Json scaling_in_tensors(const GgufModel& model) {
  if (model.tensors.contains("rope_factors_long.weight")) return {{"rope_type", "longrope"}};
  const auto found = model.tensors.find("rope_freqs.weight");
  if (found == model.tensors.end()) return nullptr;
  const Tensor& divisors = *found->second.tensor;
  Json scaling = {{"rope_type", "llama3"}};
  if (divisors.dtype != DType::f32 || divisors.element_count() == 0 || !divisors.is_verbatim()) return scaling;
  std::array<char, sizeof(float)> last{};
  divisors.pieces()[0].storage->read(divisors.offset_of(divisors.pieces()[0]) + divisors.byte_size() - last.size(),
                                     last);
  scaling["factor"] = std::bit_cast<float>(last);
  return scaling;
}

Json rope_scaling_of(const GgufModel& model) {
  const std::string type = model.header.text(model.key("*.rope.scaling.type")).value_or("linear");
  const Json factor = number_at(model, "*.rope.scaling.factor");
  if (!is_one_of(type, {"linear", "yarn"}) || factor.is_null() || factor == 0) return scaling_in_tensors(model);
  Json scaling = {{"rope_type", type}, {"factor", factor}};
  if (const auto length = model.number("*.rope.scaling.original_context_length"); length && type == "yarn")
    scaling["original_max_position_embeddings"] = *length;
  return scaling;
}

}  // namespace

Json GgufModel::hyperparameters() const {
  Json settings = {{"rope_scaling", rope_scaling_of(*this)}};
  const std::map<std::string, std::string> keys = keys_by_setting(architecture);
  for (const auto& [setting, place] : keys) {
    if (Json value = number_at(*this, place); !value.is_null()) settings[setting] = std::move(value);
  }
  if (keys.contains("head_dim")) settings.emplace("rope_theta", 10'000);  // llama.cpp's default
  if (const auto window = json::find_unsigned(settings, "/sliding_window");
      window && (window == 0U || window >= number("*.context_length")))
    settings["sliding_window"] = nullptr;
  return settings;
}

std::vector<Edit> GgufModel::restating(const std::string& setting, const Json& value) const {
  const auto setting_key = [&](std::string_view place, const Json& to) -> Edit {
    return edit::SetKey{name(), key(place), to.dump()};
  };
  if (setting == "chat_template") return {setting_key("tokenizer.chat_template", value)};
  if (setting == "rope_scaling") {
    if (!scaling_in_tensors(*this).is_null()) return {};
    if (value.is_null()) return {setting_key("*.rope.scaling.type", "none")};
    const std::string type = json::find_string(value, "/rope_type").value_or("");
    const Json factor = value.value("factor", Json());
    const auto length = json::find_unsigned(value, "/original_max_position_embeddings");
    if (!factor.is_number() || (type != "linear" && (type != "yarn" || !length || length > UINT32_MAX))) return {};
    std::vector<Edit> edits{setting_key("*.rope.scaling.type", type),
                            setting_key("*.rope.scaling.factor", factor.get<double>())};
    if (type == "yarn") edits.push_back(setting_key("*.rope.scaling.original_context_length", length.value_or(0)));
    return edits;
  }
  const std::map<std::string, std::string> keys = keys_by_setting(architecture);
  const auto place = keys.find(setting);
  if (place == keys.end() || !value.is_number()) return {};
  const GgufValue* old = header.find(key(place->second));
  if (old == nullptr || old->is(GgufScalar::f32)) return {setting_key(place->second, value.get<double>())};
  return value.is_number_unsigned() && value <= UINT32_MAX ? std::vector{setting_key(place->second, value)}
                                                           : std::vector<Edit>();
}

// They are skipped when the header is read, since only a comparison needs them.
std::optional<MergeDigest> GgufModel::merges() const {
  constexpr std::string_view merges_key = "tokenizer.ggml.merges";
  const GgufValue* value = header.find(merges_key);
  if (value == nullptr || !value->is_array_of(GgufScalar::string)) return std::nullopt;
  MergeDigest digest;
  const auto defect = defect_while([&] {
    FileCursor cursor(*set.files.at(0).file, limits::gguf_header);
    cursor.skip(value->entry.offset + 8 + merges_key.size() + 16);  // past the key, two types and the count
    for (std::uint64_t i = 0; i < value->count; ++i) {
      const std::string line = read_string(cursor, limits::name_size.most);
      for (const std::string_view part : split(line, ' ')) digest.add(NameIndex::hash_of(part));
    }
  });
  return defect ? std::nullopt : std::optional(digest);
}

}  // namespace ckpt_doctor::gguf
