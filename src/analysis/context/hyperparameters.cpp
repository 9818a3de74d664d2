#include "analysis/context/hyperparameters.hpp"

#include <nlohmann/json.hpp>

#include "analysis/architecture/attributes.hpp"
#include "analysis/context/audits.hpp"
#include "analysis/loaders/name_tables.hpp"
#include "analysis/loaders/text_table.hpp"
#include "formats/json/json.hpp"

namespace ckpt_doctor::rules {
namespace {

// The part of a config that describes its language model.
class TextConfig {
 public:
  TextConfig(const Json& whole, Version writer)
      : pointer_(whole.value("text_config", Json()).is_object() ? "/text_config" : ""),
        config_(*json::find(whole, pointer_)),
        type_(type_named_in(whole, pointer_)),
        release_(writer == Version::transformers5 || !model_type(Release::v4_57, type_) ? Release::v5_27
                                                                                        : Release::v4_57) {
    const Json& rope_table = json::table("rope.json");
    rope_fields_ = rope_table.at("4.57").value(type_, Json::object());
  }

  [[nodiscard]] Json settings() const {
    const Json& table = json::table("comparison.json");
    static const Globs wanted{table.at("settings").get<Strings>()};
    Json all = Json::object();
    const auto traits = model_type(Release::v4_57, type_);
    for (const std::string& cell : traits ? traits->cells("numbers") : Strings())
      all[cell.substr(0, cell.find('='))] = Json::parse(cell.substr(cell.find('=') + 1), nullptr, false);
    all.update(config_);
    all.update(architecture::attributes_of(
        release_, type_, config_, [](std::string_view name) { return wanted.match(name) || name == "layer_types"; }));
    Json settings = {{"model_type", type_}};
    for (const auto& field : all.items()) {
      if (!wanted.match(field.key()) || field.value().is_discarded()) continue;
      settings[field.key()] = field.value().is_string()
                                  ? table.at("activations").value(field.value().get<std::string>(), field.value())
                                  : field.value();
    }
    add_heads(settings);
    add_rope(all, settings);
    add_windows(all, settings);
    return settings;
  }

  // The member of the whole config that states a setting, and its new value.
  [[nodiscard]] std::pair<std::string, Json> restating(const std::string& name, const Json& value) const {
    const auto setting = [&](const std::string& pointer, const Json& to) { return std::pair(pointer_ + pointer, to); };
    if (name == "sliding_layers") return setting("/layer_types", layer_types_with(value));
    const std::string object = rope_object(name == "rope_local_base_freq");
    if (name == "rope_scaling" && !object.empty()) {
      Json parameters = value.is_null() ? Json{{"rope_type", "default"}} : value;
      for (const char* kept : {"rope_theta", "partial_rotary_factor"}) {
        if (const Json* own = json::find(config_, object + "/" + kept)) parameters[kept] = *own;
      }
      return setting(object, parameters);
    }
    const auto rope = std::ranges::find(rope_settings, name, &RopeSetting::name);
    if (rope == rope_settings.end()) return setting("/" + name, value);
    return setting(object.empty() ? "/" + older_field(*rope) : object + "/" + rope->member, value);
  }

 private:
  struct RopeSetting {
    std::string_view name;
    const char* row;     // in rope.json
    const char* member;  // of rope_parameters
  };
  static constexpr std::array<RopeSetting, 3> rope_settings{
      {{"rope_theta", "theta", "rope_theta"},
       {"rope_local_base_freq", "sliding_theta", "rope_theta"},
       {"partial_rotary_factor", "partial", "partial_rotary_factor"}}};

  [[nodiscard]] std::string older_field(const RopeSetting& setting) const {
    return json::find_string(rope_fields_, fmt::format("/{}/0", setting.row)).value_or(std::string(setting.name));
  }

  // transformers 5 keeps RoPE in one object, or in one for each kind of layer. Empty for a config without them.
  [[nodiscard]] std::string rope_object(bool is_of_sliding_layers) const {
    const std::string own =
        is_of_sliding_layers ? "/rope_parameters/sliding_attention" : "/rope_parameters/full_attention";
    for (const std::string& pointer : is_of_sliding_layers ? Strings{own} : Strings{own, "/rope_parameters"}) {
      if (const Json* object = json::find(config_, pointer); json::is_truthy(object) && object->is_object())
        return pointer;
    }
    return "";
  }

  [[nodiscard]] Strings layer_types_with(const Json& sliding) const {
    Strings kinds = json::find_strings(config_, "/layer_types");
    if (kinds.empty())
      kinds =
          json::find_strings(architecture::attributes_of(release_, type_, config_,
                                                         [](std::string_view name) { return name == "layer_types"; }),
                             "/layer_types");
    for (std::size_t layer = 0; layer < kinds.size(); ++layer) {
      if (is_one_of(kinds[layer], {"sliding_attention", "full_attention"}))
        kinds[layer] = contains(sliding, Json(layer)) ? "sliding_attention" : "full_attention";
    }
    return kinds;
  }

  static void add_heads(Json& settings) {
    const auto heads = json::find_unsigned(settings, "/num_attention_heads");
    const auto width = json::find_unsigned(settings, "/hidden_size");
    if (!heads || heads == 0U) return;
    if (!json::find_unsigned(settings, "/num_key_value_heads")) settings["num_key_value_heads"] = *heads;
    if (width && !json::find_unsigned(settings, "/head_dim")) settings["head_dim"] = *width / *heads;
  }

  // A window that no layer has, or that no sequence can exceed, is none.
  static void add_windows(const Json& all, Json& settings) {
    const Strings kinds = json::find_strings(all, "/layer_types");
    std::vector<std::size_t> sliding;
    for (std::size_t layer = 0; layer < kinds.size(); ++layer) {
      if (kinds[layer] == "sliding_attention") sliding.push_back(layer);
    }
    const auto window = json::find_unsigned(all, "/sliding_window");
    const bool is_idle = !window || window == 0U ||
                         window >= json::find_unsigned(all, "/max_position_embeddings").value_or(UINT64_MAX) ||
                         json::find_flag(all, "/use_sliding_window") == false || (!kinds.empty() && sliding.empty());
    if (is_idle) settings["sliding_window"] = nullptr;
    // Those layers may have a RoPE base of their own.
    if (!kinds.empty() && (!is_idle || sliding.empty() || settings.contains("rope_local_base_freq")))
      settings["sliding_layers"] = sliding;
  }

  void add_rope(const Json& all, Json& settings) const {
    for (const RopeSetting& setting : rope_settings) {
      const std::string object = rope_object(setting.name == "rope_local_base_freq");
      for (const Json* value : {json::find(rope_fields_, fmt::format("/{}/1", setting.row)),
                                json::find(config_, "/" + older_field(setting)),
                                object.empty() ? nullptr : json::find(config_, object + "/" + setting.member)}) {
        if (value != nullptr && value->is_number()) settings[setting.name] = *value;
      }
    }
    if (!settings.contains("rope_theta")) return;
    const std::string object = rope_object(false);
    const Json* stated = json::find(config_, object.empty() ? "/rope_scaling" : object);
    if (stated == nullptr) stated = json::find(rope_fields_, "/scaling/1");
    settings["rope_scaling"] = stated != nullptr && stated->is_object() ? plain_scaling(*stated, all) : Json();
  }

  static Json plain_scaling(const Json& stated, const Json& all) {
    std::string type =
        json::find_string(stated, "/rope_type").value_or(json::find_string(stated, "/type").value_or("default"));
    if (type == "su") type = "longrope";
    if (type == "default" || type == "mrope" || (type == "linear" && stated.value("factor", Json()) == 1))
      return nullptr;
    Json scaling = type == "yarn" ? Json{{"beta_fast", 32}, {"beta_slow", 1}, {"truncate", true}} : Json::object();
    if (type != "linear" && type != "dynamic")
      scaling["original_max_position_embeddings"] =
          all.value("original_max_position_embeddings", all.value("max_position_embeddings", Json()));
    for (const auto& field : stated.items()) {
      if (!field.value().is_null() && !is_one_of(field.key(), {"type", "rope_theta", "partial_rotary_factor"}))
        scaling[field.key()] = field.value();
    }
    scaling["rope_type"] = type;
    return scaling;
  }

  std::string pointer_;
  const Json& config_;
  std::string type_;
  Release release_;
  Json rope_fields_;
};

// A GGUF file states only some members of a scaling.
bool means(Json setting, const Json& wanted) {
  if (!setting.is_object() || !wanted.is_object()) return setting == wanted;
  const Json before = setting;
  setting.update(wanted);
  return setting == before;
}

}  // namespace

Json hyperparameters_of(const Context& context) {
  return context.checkpoint.config().empty()
             ? Json::object()
             : TextConfig(context.checkpoint.config(), writer_version(context)).settings();
}

std::vector<Edit> restating_in_config(const Context& context, const std::string& name, const Json& value) {
  const TextConfig stated(context.checkpoint.config(), writer_version(context));
  // A layer that slides raises without a window.
  if (name == "sliding_window" && value.is_null() && !stated.settings().value("sliding_layers", Json()).empty())
    return {};
  const auto [pointer, member] = stated.restating(name, value);
  Json changed = context.checkpoint.config();
  changed[Json::json_pointer(pointer)] = member;
  // Another field may overrule this one.
  const Json result = TextConfig(changed, writer_version(context)).settings();
  if (!result.contains(name) || !means(result.at(name), value)) return {};
  return {edit::SetJson{config_name(), pointer, member.dump()}};
}

}  // namespace ckpt_doctor::rules
