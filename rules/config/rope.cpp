#include <nlohmann/json.hpp>

#include "engine/versions.hpp"
#include "formats/json/json.hpp"
#include "rules/config/checks.hpp"
#include "rules/config/rope_fields.hpp"

namespace ckpt_doctor::rules::config_mismatch {
namespace {

// Says one config object's RoPE settings, as version 5 reads them, in the fields that 4 obeys for its model type.
class RopeTranslation {
 public:
  RopeTranslation(const Json& config, std::string level, RopeFields fields)
      : config_(config), level_(std::move(level)), fields_(std::move(fields)) {}

  void translate(const Json& parameters) {
    const Json* full = json::find(parameters, "/full_attention");
    const Json* sliding = json::find(parameters, "/sliding_attention");
    const Json& main = full != nullptr ? *full : sliding != nullptr ? *sliding : parameters;
    if (!main.is_object()) return;
    // In version 5, rope_scaling replaces rope_parameters, or adds to those of the full layers.
    const Json* stated = json::find(config_, "/rope_scaling");
    if (stated != nullptr && (!stated->is_object() || stated->empty())) stated = nullptr;
    const bool states_base = stated != nullptr && stated->contains("rope_theta");
    const Json* base = json::find(states_base ? *stated : main, "/rope_theta");
    const Json* partial = json::find(main, "/partial_rotary_factor");
    if (full != nullptr || sliding == nullptr || !fields_.has("sliding_theta")) {
      carry_over("theta", base);
      is_lost_in_5 = !names.empty() && stated != nullptr && !states_base && &main == &parameters;
      if (carry_over_scaling(stated != nullptr ? *stated : main, stated != nullptr)) {
        // Version 5 then reads these from the older fields too.
        carry_over("theta", base, true);
        carry_over("partial", partial, true);
      }
    }
    carry_over("partial", partial);
    if (sliding == nullptr || !sliding->is_object()) return;
    if (fields_.has("sliding_theta"))
      carry_over("sliding_theta", json::find(*sliding, "/rope_theta"));
    else if (sliding->value("rope_theta", Json()) != main.value("rope_theta", Json()))
      obstacle = "it has one RoPE base for all layers of this model";
    if (!fields_.is_unscaled(kind_in(*sliding))) obstacle = "it cannot scale the RoPE of sliding layers";
  }

  [[nodiscard]] bool has_parameters() const { return json::find(config_, "/rope_parameters") != nullptr; }
  [[nodiscard]] bool is_untried() const { return !edits.empty() && !fields_.is_tried(); }

  std::vector<Edit> edits;
  Strings names;
  std::string obstacle;
  std::string conflict;       // an older field that says otherwise
  bool is_lost_in_5 = false;  // a rope_scaling that was added by hand hides rope_parameters

 private:
  static constexpr const char* original_length = "original_max_position_embeddings";

  static std::string kind_in(const Json& parameters) {
    return json::find_string(parameters, "/rope_type")
        .value_or(json::find_string(parameters, "/type").value_or("default"));
  }

  void require(const std::string& setting, std::string_view label) {
    if (const std::string release = fields_.release_ignoring(setting); !release.empty())
      obstacle =
          fmt::format("{} does not obey {} for the model type {}", release, label, config_.value("model_type", ""));
  }

  void set(const std::string& field, const Json& value) {
    if (contains(names, field)) return;
    names.push_back(field);
    edits.emplace_back(edit::SetJson{config_name(), level_ + "/" + field, value.dump()});
  }

  void carry_over(const std::string& setting, const Json* value, bool is_needed_anyway = false) {
    if (value == nullptr || !value->is_number() || fields_.is_idle(setting)) return;
    const std::string field = fields_.name_of(setting);
    if (const Json* older = json::find(config_, "/" + field);
        older != nullptr && older->is_number() && *older != *value)
      conflict = field;
    const bool is_usual = fields_.is_default(setting, *value);
    if (!is_usual) require(setting, field);
    if ((is_needed_anyway || !is_usual) && !config_.contains(field)) set(field, *value);
  }

  // Version 4 reads longrope's length from the top of the config, and works out the factor from it.
  void carry_over_length(const Json& scaling) {
    const Json length = config_.value(original_length, scaling.value(original_length, Json()));
    const auto positions = json::find_unsigned(config_, "/max_position_embeddings");
    const Json* factor = json::find(scaling, "/factor");
    const bool has_own_factor =
        factor != nullptr &&
        (!length.is_number() || !positions || *factor != static_cast<double>(*positions) / length.get<double>());
    if (json::find(scaling, "/attention_factor") != nullptr ? !fields_.scaling_keys().empty() : has_own_factor)
      obstacle = "it works out the factors of longrope scaling by itself";
    if (length.is_number() && !config_.contains(original_length)) set(original_length, length);
  }

  // As rope_scaling must be written. 4.39, and some configs of 4.57, refuse any key that they do not know.
  [[nodiscard]] Json spelling_of(Json scaling) const {
    const std::string kind = kind_in(scaling);
    if (fields_.is_unscaled(kind) && !scaling.contains("mrope_section")) return nullptr;
    Json kept = {{"type", kind}};
    for (const std::string& key : fields_.scaling_keys()) kept[key] = scaling[key];
    // Those configs also want a decimal point.
    if (kept.contains("factor") && kept["factor"].is_number()) kept["factor"] = kept["factor"].get<double>();
    scaling.erase("rope_theta");
    scaling.erase("partial_rotary_factor");
    scaling["rope_type"] = kind;
    return kept.size() > 1 ? kept : scaling;
  }

  // Returns whether it writes rope_scaling.
  bool carry_over_scaling(const Json& parameters, bool is_stated) {
    const std::string kind = kind_in(parameters);
    const Json scaling = spelling_of(parameters);
    const bool is_usual = fields_.is_default("scaling", scaling);
    // A model's own older name for a kind, such as "su", is for its config to translate.
    if (is_stated && !is_one_of(kind, {"linear", "dynamic", "yarn", "llama3", "longrope"})) return false;
    if (fields_.is_idle(kind)) return false;
    // Some classes read one further key in their own way, so the table has the kind with it and without.
    const std::string key = kind == "yarn" ? "mscale_all_dim" : kind == "dynamic" ? "alpha" : "";
    const bool has_key =
        !key.empty() && json::is_truthy(json::find(parameters, "/" + key)) && !fields_.is_idle(kind + "+" + key);
    if (!is_usual && !fields_.is_unscaled(kind))
      require(has_key ? kind + "+" + key : kind, kind + (has_key ? " scaling with " + key : " scaling"));
    if (kind == "longrope") carry_over_length(parameters);
    if (is_stated ? fields_.scaling_keys().empty() || scaling == parameters
                  : is_usual || (scaling.is_null() && config_.contains("rope_scaling")))
      return false;
    set("rope_scaling", scaling);
    return true;
  }

  const Json& config_;
  std::string level_;
  RopeFields fields_;
};

void check_rope_at(const Context& context, const Json& config, const std::string& level,
                   std::vector<RopeTranslation>& found) {
  for (const auto& item : config.items()) {
    if (item.value().is_object() && item.key().find_first_of("/~") == std::string::npos)
      check_rope_at(context, item.value(), level + "/" + item.key(), found);
  }
  const Json* parameters = json::find(config, "/rope_parameters");
  const Json* scaling = json::find(config, "/rope_scaling");
  if (parameters == nullptr && scaling == nullptr) return;
  auto fields = RopeFields::of(type_named_in(config), targets_4_39(context));
  if (!fields) return;
  // 4.39 cannot read every rope_scaling that 4.57 writes, and some configs of 4.57 count its keys.
  const bool has_other_keys = scaling != nullptr && !fields->scaling_keys().empty() &&
                              !architecture::names_remote_model(context.checkpoint.config()) &&
                              (scaling->size() != fields->scaling_keys().size() + 1 || !scaling->contains("type"));
  if (parameters != nullptr || targets_4_39(context) || has_other_keys)
    found.emplace_back(config, level, std::move(*fields))
        .translate(parameters != nullptr ? *parameters : Json::object());
}

Fix fix_from(const Context& context, const std::vector<RopeTranslation>& translations, bool has_parameters) {
  Fix fix;
  Strings names;
  for (const RopeTranslation& translation : translations) {
    fix.edits.insert(fix.edits.end(), translation.edits.begin(), translation.edits.end());
    std::ranges::copy_if(translation.names, std::back_inserter(names),
                         [&](const std::string& field) { return !contains(names, field); });
  }
  fix.summary = (has_parameters ? "repeat them as " : "respell ") + listing(names);
  if (std::ranges::any_of(translations, &RopeTranslation::is_untried))
    fix.assume("transformers 4 obeys those fields for this model type, which was not tried");
  // Version 4 keeps a key that it ignores when it saves a model again.
  if (has_parameters && writer_version(context) == Version::transformers4)
    fix.assume("the model was trained with rope_parameters, though transformers 5 did not save it last");
  return fix;
}

}  // namespace

void check_rope(const Context& context, Findings& findings) {
  const Json& config = context.checkpoint.config();
  // A model that transformers 4 does not have fails there loudly, whatever its parts are.
  const std::string name = class_named_in(config);
  if (!name.empty() && !class_behind_wrapper(config) && !architecture::is_known_class(name, Version::transformers4))
    return;

  std::vector<RopeTranslation> translations;
  check_rope_at(context, config, "", translations);
  std::string obstacle;
  for (const RopeTranslation& translation : translations) {
    if (!translation.conflict.empty()) {
      const Severity severity = must_work(context, Version::transformers4) ? Severity::error : Severity::warning;
      Finding& finding = AffectedVersions{severity}.add(
          findings, config_name(), "{} and rope_parameters disagree in config.json", translation.conflict);
      finding.help = "transformers 4 reads the first, and 5 the second; give both the value of the training";
    }
    if (obstacle.empty()) obstacle = translation.obstacle;
  }
  const bool has_parameters = std::ranges::any_of(translations, &RopeTranslation::has_parameters);
  const bool is_lost_in_5 = std::ranges::any_of(translations, &RopeTranslation::is_lost_in_5);
  Fix fix = fix_from(context, translations, has_parameters);
  if (fix.edits.empty() && obstacle.empty()) return;

  Finding& finding = findings.add(
      severity_under(context, Version::transformers4), config_name(), "{}",
      has_parameters          ? "transformers 4 ignores rope_parameters, and silently uses its default RoPE settings"
      : targets_4_39(context) ? "transformers 4.39 refuses or ignores this rope_scaling"
                              : "transformers 4 refuses the keys of this rope_scaling");
  finding.blocks_repair = false;
  if (is_lost_in_5) {
    finding.severity = Severity::error;
    finding.message = "rope_scaling hides rope_parameters, so transformers silently uses its default RoPE base";
  } else {
    note_version(context, Version::transformers4, finding);
  }
  if (obstacle.empty() || is_lost_in_5)
    finding.fix = std::move(fix);
  else
    finding.details.push_back(fmt::format("There is no fix, because {}.", obstacle));
}

}  // namespace ckpt_doctor::rules::config_mismatch
