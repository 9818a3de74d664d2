#include "analysis/context/quantization.hpp"

#include <nlohmann/json.hpp>

#include "analysis/context/cache.hpp"
#include "formats/json/json.hpp"

namespace ckpt_doctor {
namespace {

std::string method_in(const Json& settings, const std::string& otherwise) {
  const bool is_old_bitsandbytes =
      json::find_flag(settings, "/load_in_4bit") == true || json::find_flag(settings, "/load_in_8bit") == true;
  return lower_case(
      json::find_string(settings, "/quant_method").value_or(is_old_bitsandbytes ? "bitsandbytes" : otherwise));
}

std::optional<QuantizationSettings> side_settings(const Checkpoint& checkpoint, const architecture::SideFile& side) {
  const Json* stated = json::find(checkpoint.json(side.name), side.pointer);
  if (stated == nullptr || !stated->is_object()) return std::nullopt;
  // A list of modules has no key to be told by, so the weights must have shown whose it is.
  if (side.lists_modules ? !checkpoint.folder->owner || stated->empty() : !stated->contains(side.needed_key))
    return std::nullopt;
  Json settings = side.lists_modules ? Json::object() : *stated;
  for (const auto& [old, name] : side.renames) {
    if (stated->contains(old)) settings[name] = stated->at(old);
    settings.erase(old);
  }
  const std::string method = method_in(settings, side.method);
  settings["quant_method"] = method;
  return {{std::make_shared<const Json>(std::move(settings)), method, &side}};
}

}  // namespace

std::optional<QuantizationSettings> quantization_settings(const Checkpoint& checkpoint) {
  for (const std::string& pointer : architecture::quantizers().config_objects) {
    const Json* settings = json::find(checkpoint.config(), pointer);
    if (settings == nullptr || !settings->is_object() || settings->empty()) continue;
    const bool is_mlx = pointer == "/quantization" && settings->contains("group_size");
    return {{{checkpoint.json_file(config_name())->value, settings}, method_in(*settings, is_mlx ? "mlx" : "")}};
  }
  for (const architecture::SideFile& side : architecture::quantizers().side_files) {
    if (auto settings = side_settings(checkpoint, side)) return settings;
  }
  return std::nullopt;
}

const architecture::PackedWeights& packed_weights(const Context& context, const WeightSet& set) {
  auto& known = context.cache().packed_weights;
  if (!known.contains(set.id)) {
    const auto stated = quantization_settings(context.checkpoint);
    const Json none = Json::object();
    known[set.id] = architecture::find_packed_weights(context.tensors(set), stated ? stated->method : "",
                                                      stated ? *stated->settings : none);
  }
  return known.at(set.id);
}

bool is_packed_into_floats(const Context& context, const WeightSet& set, const Tensor& tensor) {
  const auto& endings = architecture::quantizers().packed_endings;
  const auto is_its_ending = [&](const std::string& ending) {
    return ending[0] == '.' && tensor.name.ends_with(ending);
  };
  return is_plain_float(tensor.dtype) &&
         (context.tensors(set).contains(tensor.name.str() + ".absmax") || std::ranges::any_of(endings, is_its_ending));
}

}  // namespace ckpt_doctor
