#include "analysis/lora/config.hpp"

#include <cmath>
#include <nlohmann/json.hpp>

#include "base/limits.hpp"
#include "formats/json/json.hpp"
#include "formats/json/json_edit.hpp"
#include "model/names.hpp"

namespace ckpt_doctor::lora {
namespace {

template <typename Names>
Names names_at(const Json& config, std::string_view pointer) {
  const Strings names = json::find_strings(config, pointer);
  return {names.begin(), names.end()};
}

template <typename Names>
bool holds_suffix_of(const Names& names, std::string_view path) {
  while (!names.contains(path)) {
    const std::size_t dot = path.find('.');
    if (dot == std::string_view::npos) return false;
    path.remove_prefix(dot + 1);
  }
  return true;
}

}  // namespace

Config::Config(const Checkpoint& checkpoint)
    : json(checkpoint.adapter_config()),
      model_config(checkpoint.config()),
      targets_(names_at<Names>(json, "/target_modules")),
      excluded_(names_at<Names>(json, "/exclude_modules")),
      parameters_(names_at<Names>(json, "/target_parameters")),
      saved_(json::find_strings(json, "/modules_to_save")),
      ranks_(read_overrides(checkpoint, "rank_pattern")),
      alphas_(read_overrides(checkpoint, "alpha_pattern")),
      layer_lists_(names_at<Names>(json, "/layers_pattern")) {
  if (const auto text = json::find_string(json, "/target_modules"); text && lower_case(*text) != "all-linear")
    target_pattern_.emplace(*text);
  if (const auto text = json::find_string(json, "/exclude_modules")) excluded_pattern_.emplace(*text);
  if (const auto text = json::find_string(json, "/layers_pattern"); text && !text->empty()) layer_lists_.insert(*text);
  for (const std::uint64_t layer : json::numbers_in(json::find(json, "/layers_to_transform"))) layers_.insert(layer);
  if (saved_.size() > limits::adapter_patterns.most) {
    doubt_ = "modules_to_save " + limits::adapter_patterns.complaint();
    saved_.clear();
  }
  if (task() != nullptr && task()->has_new_head)
    saved_.insert(saved_.end(), peft_table().heads.begin(), peft_table().heads.end());
}

Config::Overrides Config::read_overrides(const Checkpoint& checkpoint, const char* field) {
  const bool has_keys = is_set(field) && json[field].is_object();
  Strings keys =
      has_keys ? json::keys_in_order(checkpoint.json_file(config_name(Library::peft))->text->view(), field) : Strings();
  if (keys.size() > limits::adapter_patterns.most) {
    doubt_ = fmt::format("{} {}", field, limits::adapter_patterns.complaint());
    keys.clear();
  }
  const auto lacks_number = [&](const std::string& key) {
    return !json[field].contains(key) || !json[field][key].is_number();
  };
  if (std::erase_if(keys, lacks_number) > 0) doubt_ = fmt::format("{} has an entry that is no number", field);
  Overrides overrides{PatternList(keys), {}};
  for (const std::string& key : keys) overrides.values.push_back(json[field][key].get<double>());
  return overrides;
}

bool Config::is_set(std::string_view field) const {
  return json::is_truthy(json::find(json, fmt::format("/{}", field)));
}

const PeftTask* Config::task() const {
  const auto found = peft_table().tasks.find(json::find_string(json, "/task_type").value_or(""));
  return found == peft_table().tasks.end() ? nullptr : &found->second;
}

std::string Config::trained_class() const {
  return json::find_string(json, "/auto_mapping/base_model_class").value_or("");
}

std::string Config::peft_version() const { return json::find_string(json, "/peft_version").value_or("0"); }

std::string Config::variant_field() const {
  const Strings& fields = peft_table().variant_fields;
  const auto found = std::ranges::find_if(fields, [&](const std::string& field) { return is_set(field); });
  return found == fields.end() ? "" : *found;
}

bool Config::matches(Regex& pattern, std::string_view module, std::string_view field) const {
  const auto result = pattern.matches(module);
  if (!result) doubt_ = fmt::format("a pattern in {} cannot be evaluated", field);
  return result == true;
}

bool Config::is_in_chosen_layer(std::string_view module) const {
  const auto segments = split(module, '.');
  for (std::size_t i = 1; i + 1 < segments.size(); ++i) {
    const auto number = parse_number(segments[i]);
    const std::string_view list(module.data(), segments[i].data() - 1);
    if (number && (layer_lists_.empty() || holds_suffix_of(layer_lists_, list))) return layers_.contains(*number);
  }
  if (!layer_lists_.empty() && has(join({layer_lists_.begin(), layer_lists_.end()}, ""), "\\"))
    doubt_ = "layers_pattern is a regular expression";
  return false;
}

Exclusion Config::exclusion_of(const std::string& module) const {
  if (excluded_pattern_ ? matches(*excluded_pattern_, module, "exclude_modules") : holds_suffix_of(excluded_, module))
    return Exclusion::excluded;
  const std::string dotted = "." + module + ".";
  if (std::ranges::any_of(saved_, [&](const std::string& saved) { return has(dotted, "." + saved + "."); }))
    return Exclusion::saved_whole;
  if (target_pattern_)
    return matches(*target_pattern_, module, "target_modules") ? Exclusion::none : Exclusion::not_a_target;
  if (targets_.contains(module)) return Exclusion::none;
  if (!targets_.empty() && !holds_suffix_of(targets_, module)) return Exclusion::not_a_target;
  return layers_.empty() || is_in_chosen_layer(module) ? Exclusion::none : Exclusion::other_layer;
}

bool Config::targets_parameter(std::string_view name) const { return holds_suffix_of(parameters_, name); }

bool Config::saves_copy_of(std::string_view name) const {
  // Before 0.19, an entry matches the end of a path with or without a dot before it.
  return std::ranges::any_of(saved_, [&](const std::string& saved) { return has(name, saved + "."); });
}

double Config::value_for(Overrides& overrides, const std::string& module, const char* fallback) const {
  const auto [key, is_doubtful] = overrides.keys.find(module);
  if (is_doubtful) doubt_ = "a pattern in rank_pattern or alpha_pattern cannot be evaluated";
  if (key) return overrides.values[*key];
  const Json* value = json::find(json, fallback);
  constexpr double usual = 8;  // for both
  return value != nullptr && value->is_number() ? value->get<double>() : usual;
}

std::uint64_t Config::rank_of(const std::string& module) const {
  return static_cast<std::uint64_t>(std::clamp(value_for(ranks_, module, "/r"), 0.0, 1e9));
}

float Config::scale_of(const std::string& module) const {
  const auto rank = static_cast<double>(std::max<std::uint64_t>(rank_of(module), 1));
  const double scale = value_for(alphas_, module, "/lora_alpha") / (is_set("use_rslora") ? std::sqrt(rank) : rank);
  return static_cast<float>(std::clamp(scale, -1e38, 1e38));
}

std::optional<std::vector<std::uint64_t>> Config::trained_tokens(std::string_view module) const {
  const Json* indices = json::find(json, "/trainable_token_indices");
  if (indices == nullptr) return std::nullopt;
  if (!indices->is_object()) return json::numbers_in(indices);
  for (const auto& entry : indices->items()) {
    if (module.ends_with(entry.key())) return json::numbers_in(&entry.value());
  }
  return std::nullopt;
}

bool is_lora(const Checkpoint& checkpoint) {
  return json::find_string(checkpoint.adapter_config(), "/peft_type") == "LORA";
}

}  // namespace ckpt_doctor::lora
