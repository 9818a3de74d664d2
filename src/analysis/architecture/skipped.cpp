#include "analysis/architecture/skipped.hpp"

#include <algorithm>
#include <charconv>
#include <nlohmann/json.hpp>

#include "formats/json/json.hpp"

namespace ckpt_doctor::architecture {
namespace {

// Buffers that older versions saved, and Transformer Engine's bookkeeping.
constexpr std::string_view leftover_endings[] = {
    "inv_freq",
    "position_ids",
    "_extra_state",
    ".masked_bias",
    ".attn.bias",
    ".attention.bias",
    ".cos_cached",
    ".sin_cached",
    ".causal_mask",
    "._float_tensor",
    ".embed_positions.weights",
    ".pos_sinusoidal_embed.weights",
};

std::uint64_t count_field(const nlohmann::json& config, const std::string& key) {
  return json::find_unsigned(config, "/text_config/" + key)
      .value_or(json::find_unsigned(config, "/" + key).value_or(0));
}

}  // namespace

// Multi-token prediction has modules of its own, or layers numbered on from the last real one.
bool is_of_prediction_layer(std::string_view name, const nlohmann::json& config) {
  if (matches_glob("mtp*", name) || matches_glob("*.mtp*", name)) return true;
  constexpr std::string_view marker = "layers.";
  const std::size_t at = name.find(marker);
  if (at == std::string_view::npos) return false;
  std::uint64_t layer = 0;
  if (std::from_chars(name.data() + at + marker.size(), name.data() + name.size(), layer).ec != std::errc())
    return false;
  const std::uint64_t layers = count_field(config, "num_hidden_layers");
  return layer >= layers && layer - layers < count_field(config, "num_nextn_predict_layers");
}

bool is_always_skipped(std::string_view name, const nlohmann::json& config) {
  return std::any_of(std::begin(leftover_endings), std::end(leftover_endings),
                     [&](std::string_view ending) { return name.ends_with(ending); }) ||
         is_of_prediction_layer(name, config);
}

}  // namespace ckpt_doctor::architecture
