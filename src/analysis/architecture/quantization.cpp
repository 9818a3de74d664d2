#include "analysis/architecture/quantization.hpp"

#include <algorithm>
#include <nlohmann/json.hpp>
#include <span>
#include <string>

#include "formats/json/json.hpp"
#include "model/names.hpp"

namespace ckpt_doctor::architecture {
namespace {

std::optional<std::size_t> find_with_ending(const StoredTensors& stored, std::string_view weight,
                                            const Strings& endings) {
  const std::string_view stem = weight.ends_with(".weight") ? owner_of(weight) : weight;
  std::string name;
  for (const std::string_view ending : endings) {
    if (!stored.may_end_with(ending)) continue;
    name = stem;
    if (const auto found = stored.find(name.append(ending))) return found;
  }
  return std::nullopt;
}

bool has_object(const Json& config, std::string_view pointer) {
  const Json* member = json::find(config, pointer);
  return member != nullptr && member->is_object();
}

}  // namespace

const Quantizers& quantizers() {
  static const Quantizers known = [] {
    const Json& table = json::table("quantizers.json");
    const auto list = [&](const std::string& key) { return json::find_strings(table, "/" + key); };
    Quantizers read{{},
                    list("scale_endings"),
                    list("state_endings"),
                    list("config_objects"),
                    list("packing_methods"),
                    list("settings"),
                    list("module_lists"),
                    list("not_of_weights"),
                    table.at("left_unquantized"),
                    table.at("foreign_endings")};
    for (const auto& item : table.at("packed_endings").items()) read.packed_endings.push_back(item.key());
    for (const Json& side : table.at("side_files")) {
      read.side_files.push_back({side.at("file"), side.value("within", ""), side.value("needs", ""),
                                 side.value("method", ""), side.value("read_by", ""),
                                 side.value("renames", std::map<std::string, std::string>()),
                                 side.value("lists_modules", false)});
    }
    return read;
  }();
  return known;
}

bool declares_quantization(const nlohmann::json& config) {
  const Strings& pointers = quantizers().config_objects;
  return std::any_of(pointers.begin(), pointers.end(),
                     [&](const auto& pointer) { return has_object(config, pointer); });
}

bool declares_mlx_quantization(const nlohmann::json& config) { return has_object(config, "/quantization"); }

bool stores_packed_weights(std::string_view method) { return contains(quantizers().packing_methods, method); }

std::optional<std::size_t> find_packed_form(const StoredTensors& stored, std::string_view weight) {
  return find_with_ending(stored, weight, quantizers().packed_endings);
}

std::optional<std::size_t> find_any_form(const StoredTensors& stored, std::string_view weight) {
  const auto found = stored.find(weight);
  return found ? found : find_packed_form(stored, weight);
}

bool has_scales(const StoredTensors& stored, std::string_view weight) {
  return find_with_ending(stored, weight, quantizers().scale_endings).has_value();
}

bool is_quantized(std::string_view name, DType dtype) {
  if (is_plain_float(dtype) || info(dtype).bits > 32 || dtype == DType::boolean) return false;
  const Strings& endings = quantizers().packed_endings;
  return name.ends_with(".weight") ||
         std::any_of(endings.begin(), endings.end(), [&](const auto& ending) { return name.ends_with(ending); });
}

bool is_quantizer_state(std::string_view name) {
  return std::any_of(quantizers().state_endings.begin(), quantizers().state_endings.end(),
                     [&](std::string_view ending) { return name.ends_with(ending); });
}

}  // namespace ckpt_doctor::architecture
