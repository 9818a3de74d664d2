#include "analysis/conversion/config.hpp"

#include <cmath>

#include "formats/json/json.hpp"
#include "model/names.hpp"

namespace ckpt_doctor::conversion {
namespace {

// transformers 5 keeps RoPE's base and scaling in one object.
std::string rope_object_of(const Json& config) {
  const Json* parameters = json::find(config, "/rope_parameters");
  return json::is_truthy(parameters) && parameters->is_object() ? "/rope_parameters" : "/rope_scaling";
}

bool is_same_setting(const Json& left, const Json& right) {
  if (!left.is_number() || !right.is_number()) return left == right;
  return std::abs(left.get<double>() - right.get<double>()) <= 1e-6 * std::abs(right.get<double>());
}

void compare_scaling(const Json& config, const Json& scaling, Comparison& comparison) {
  const std::string type = rope_type_in(config);
  if (scaling.is_null()) {
    // Frameworks on top of Megatron scale RoPE by arguments of their own.
    if (type != "default")
      comparison.guesses.push_back(fmt::format(
          "the run scaled RoPE as config.json says ({}), though its own settings show no scaling", type.substr(0, 40)));
    return;
  }
  if (type != "llama3") {
    comparison.conflict = "the run scaled RoPE as Llama 3 does, and config.json does not";
    return;
  }
  for (const auto& field : scaling.items()) {
    const std::string pointer = rope_object_of(config) + "/" + field.key();
    const Json* found = json::find(config, pointer);
    if (field.value().is_number() && (found == nullptr || !is_same_setting(*found, field.value())))
      comparison.corrections.push_back({pointer, field.value(), found != nullptr ? *found : Json()});
  }
}

// A window that no sequence of the run was longer than made no difference to it.
void compare_window(const Json& config, std::uint64_t length, Comparison& comparison) {
  const Json& family = family_table(config.at("model_type"));
  const Json window = config.value("sliding_window", family.value("default_window", Json()));
  if (!window.is_number() || window >= length) return;
  if (!family.contains("fixed") || !family.at("fixed").contains("sliding_window")) {
    comparison.corrections.push_back({"/sliding_window", nullptr, window});
  } else if (json::find_flag(config, "/use_sliding_window") == true) {
    comparison.conflict = "the run had no sliding window, and config.json has use_sliding_window";
  }
}

void add_sizes(const std::vector<Tensor>& tensors, Json& config) {
  std::vector<std::uint64_t> dense_layers;
  std::uint64_t dense_size = 0;
  for (const Tensor& tensor : tensors) {
    const std::uint64_t rows = tensor.shape().empty() ? 0 : tensor.shape()[0];
    if (tensor.name == "model.embed_tokens.weight") {
      config["vocab_size"] = rows;
      config["dtype"] = config["torch_dtype"] = info(tensor.dtype).torch_name;
    }
    if (matches_glob("model.layers.#.*.gate.weight", tensor.name)) config["num_experts"] = rows;
    if (tensor.name.ends_with(".experts.0.gate_proj.weight") || tensor.name.ends_with(".experts.0.w1.weight"))
      config["moe_intermediate_size"] = rows;
    if (!matches_glob("model.layers.#.mlp.gate_proj.weight", tensor.name)) continue;
    dense_layers.push_back(parse_number(split(tensor.name, '.')[2]).value_or(0));
    dense_size = rows;
  }
  std::ranges::sort(dense_layers);
  if (dense_size > 0) config["intermediate_size"] = dense_size;
  if (dense_size > 0 && config.contains("num_experts")) config["mlp_only_layers"] = dense_layers;
}

}  // namespace

std::string rope_type_in(const Json& config) {
  const std::string object = rope_object_of(config);
  return json::find_string(config, object + "/rope_type")
      .value_or(json::find_string(config, object + "/type").value_or("default"));
}

Sizes sizes_in(const Json& config) {
  const auto size = [&](const char* pointer) { return json::find_unsigned(config, pointer); };
  const std::uint64_t heads = size("/num_attention_heads").value_or(0);
  const std::uint64_t share = heads == 0 ? 0 : size("/hidden_size").value_or(0) / heads;
  return {heads, size("/num_key_value_heads").value_or(heads), size("/head_dim").value_or(share),
          size("/vocab_size").value_or(0)};
}

std::string misfit_of_family(const std::string& model_type, const RunSettings& run) {
  const Json fixed = family_table(model_type).value("fixed", Json::object());
  for (const auto& field : fixed.items()) {
    if (const Json stated = run.stated.value(field.key(), field.value()); stated != field.value())
      return fmt::format("the run had a {} of {}, which {} cannot have", field.key(), json::excerpt(stated),
                         model_type);
  }
  return "";
}

Json new_config(const std::string& model_type, const RunSettings& run, const std::vector<Tensor>& tensors) {
  const Json& family = family_table(model_type);
  Json config = {{"architectures", {family.at("class")}}, {"model_type", model_type}, {"hidden_act", "silu"}};
  config.update(run.assumed);
  config.update(run.stated, true);
  config["head_dim"] = sizes_in(config).head_dim;
  add_sizes(tensors, config);
  const Json fixed = family.value("fixed", Json::object());
  for (const auto& field : fixed.items()) config.erase(field.key());
  for (const auto& [ours, theirs] : family.value("fields", std::map<std::string, std::string>())) {
    if (config.contains(ours)) config[theirs] = Json(config[ours]);
    config.erase(ours);
  }
  return config;
}

Comparison compare_with_run(const Json& config, const RunSettings& run) {
  Comparison comparison;
  const Json fixed = family_table(config.at("model_type")).value("fixed", Json::object());
  const Sizes sizes = sizes_in(config);
  const Json layout = {{"num_attention_heads", sizes.heads},
                       {"num_key_value_heads", sizes.key_heads},
                       {"head_dim", sizes.head_dim},
                       {"hidden_size", config.value("hidden_size", Json())},
                       {"num_hidden_layers", config.value("num_hidden_layers", Json())}};
  for (const auto& field : run.stated.items()) {
    const std::string& name = field.key();
    if (name == "rope_scaling") compare_scaling(config, field.value(), comparison);
    if (name == "rope_scaling" || fixed.contains(name)) continue;
    const bool is_nested = name == "rope_theta" && rope_object_of(config) == "/rope_parameters";
    const std::string pointer = (is_nested ? "/rope_parameters/" : "/") + name;
    const Json* found = layout.contains(name) ? &layout.at(name) : json::find(config, pointer);
    if (found != nullptr && is_same_setting(*found, field.value())) continue;
    if (layout.contains(name)) {
      comparison.conflict = fmt::format("the run's {} was {}, and config.json's is {}", name,
                                        json::excerpt(field.value()), json::excerpt(layout.at(name)));
    } else {
      comparison.corrections.push_back(
          {pointer, field.value(), found != nullptr ? std::optional(*found) : std::nullopt});
    }
  }
  if (run.attended_length && !run.stated.contains("sliding_window"))
    compare_window(config, *run.attended_length, comparison);
  if (const auto activation = json::find_string(config, "/hidden_act");
      run.has_silu && activation && !is_one_of(*activation, {"silu", "swish"}))
    comparison.corrections.push_back({"/hidden_act", "silu", *activation});
  if (sizes.vocabulary < run.least_vocabulary)
    comparison.conflict =
        fmt::format("the run had {} tokens, and config.json has {}", run.least_vocabulary, sizes.vocabulary);
  return comparison;
}

}  // namespace ckpt_doctor::conversion
