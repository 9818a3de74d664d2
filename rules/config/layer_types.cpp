#include <nlohmann/json.hpp>

#include "analysis/loaders/name_tables.hpp"
#include "formats/json/json.hpp"
#include "rules/config/checks.hpp"

namespace ckpt_doctor::rules::config_mismatch {
namespace {

void check_layer_types_at(const Context& context, const std::string& level, Findings& findings) {
  const Json* types = json::find(context.checkpoint.config(), level + "/layer_types");
  const auto layers = json::find_unsigned(context.checkpoint.config(), level + "/num_hidden_layers");
  if (types == nullptr || !types->is_array() || !layers || types->size() == *layers) return;
  // Only the kinds that transformers validates come one to a layer; other models give the field other uses.
  const Strings kinds = json::find_strings(context.checkpoint.config(), level + "/layer_types");
  const auto is_known = [](const std::string& kind) {
    return kind.ends_with("_attention") || contains(name_tables().layer_kinds, kind);
  };
  if (kinds.empty() || !std::ranges::all_of(kinds, is_known)) return;
  const bool is_own_code = context.checkpoint.config().contains("auto_map");
  Finding& finding =
      findings.add(is_own_code ? Severity::warning : Severity::error, config_name(),
                   "config.json lists {} in layer_types, and has {}", count_of(types->size(), "layer"), *layers);
  finding.blocks_repair = false;
  const auto predicting = json::find_unsigned(context.checkpoint.config(), level + "/num_nextn_predict_layers");
  if (types->size() > *layers && types->size() - *layers == predicting && !is_own_code) {
    const Json kept(types->begin(), types->begin() + static_cast<std::ptrdiff_t>(*layers));
    finding.fix = Fix{"remove the entries of the prediction layers",
                      {edit::SetJson{config_name(), level + "/layer_types", kept.dump()}}};
    return;
  }
  finding.help =
      "give layer_types one entry for each layer; after a merge or pruning, those of the layers that were kept";
}

}  // namespace

void check_layer_types(const Context& context, Findings& findings) {
  for (const char* level : {"", "/text_config"}) check_layer_types_at(context, level, findings);
}

}  // namespace ckpt_doctor::rules::config_mismatch
