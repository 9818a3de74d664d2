#include "ckpt_doctor/architecture/quantization.hpp"

#include <algorithm>
#include <nlohmann/json.hpp>
#include <span>
#include <string>

#include "ckpt_doctor/model/names.hpp"

namespace ckpt_doctor::architecture {
namespace {

// What follows a module's name, or the name of a tensor of fused experts.
constexpr std::string_view packed_endings[] = {
    ".qweight",        // GPTQ, AWQ
    ".weight_packed",  // compressed-tensors
    "_blocks",         // MXFP4
    "_packed",         // compressed-tensors, fused experts
    ".W_q",            // HQQ
    ".codes",          // AQLM
    ".B",              // Marlin
    ".weight._data",   // quanto
    "._weight_qdata",  // torchao
    ".q_weight",       // EXL2
    ".trellis",        // EXL3
    ".compressed",     // compressed-tensors, sparse
    ".weight._data._data",
};

constexpr std::string_view scale_endings[] = {".weight.absmax", ".SCB", ".scales", ".weight_scale",
                                              ".weight_scale_inv"};

constexpr std::string_view state_endings[] = {
    "_scale_inv",
    "_scale",
    "scales",
    "_scale_2",
    ".qzeros",
    "g_idx",
    "_zero_point",
    ".weight_shape",
    ".biases",
    "absmax",
    "quant_map",
    ".weight_format",
    ".SCB",
    "_scale_ub",
    "bitsandbytes__nf4",
    "bitsandbytes__fp4",
};

std::optional<std::size_t> find_with_ending(const StoredNames& stored, std::string_view weight,
                                            std::span<const std::string_view> endings) {
  std::string name(weight.ends_with(".weight") ? owner_of(weight) : weight);
  const std::size_t stem = name.size();
  for (const std::string_view ending : endings) {
    name.resize(stem);
    if (const auto found = stored.find(name.append(ending))) return found;
  }
  return std::nullopt;
}

bool has_object(const nlohmann::json& config, const char* key) {
  const auto member = config.find(key);
  return member != config.end() && member->is_object();
}

}  // namespace

bool declares_quantization(const nlohmann::json& config) {
  return has_object(config, "quantization_config") || has_object(config, "compression_config") ||
         declares_mlx_quantization(config) ||
         (has_object(config, "text_config") && has_object(config["text_config"], "quantization_config"));
}

bool declares_mlx_quantization(const nlohmann::json& config) { return has_object(config, "quantization"); }

std::optional<std::size_t> find_packed_form(const StoredNames& stored, std::string_view weight) {
  return find_with_ending(stored, weight, packed_endings);
}

bool has_scales(const StoredNames& stored, std::string_view weight) {
  return find_with_ending(stored, weight, scale_endings).has_value();
}

bool is_quantizer_state(std::string_view name) {
  return std::any_of(std::begin(state_endings), std::end(state_endings),
                     [&](std::string_view ending) { return name.ends_with(ending); });
}

}  // namespace ckpt_doctor::architecture
