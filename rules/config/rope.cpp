#include <nlohmann/json.hpp>

#include "engine/affected_loaders.hpp"
#include "engine/audits.hpp"
#include "formats/json.hpp"
#include "rules/config/checks.hpp"
#include "rules/versions.hpp"

namespace ckpt_doctor::rules::config_mismatch {
namespace {

// Says one config object's `rope_parameters` in the fields that transformers 4 has for its model type.
class RopeTranslation {
 public:
  RopeTranslation(const Json& config, std::string level, const Json& fields, bool is_for_4_39)
      : config_(config), level_(std::move(level)), fields_(fields), is_for_4_39_(is_for_4_39) {}

  void translate(const Json& parameters) {
    const Json* full = json::find(parameters, "/full_attention");
    const Json* sliding = json::find(parameters, "/sliding_attention");
    const Json& main = full != nullptr ? *full : sliding != nullptr ? *sliding : parameters;
    if (!main.is_object()) return;
    if (full != nullptr || sliding == nullptr || !fields_.contains("sliding_theta")) {
      carry_over("theta", json::find(main, "/rope_theta"));
      const Json* scaling = json::find(config_, "/rope_scaling");
      is_lost_in_5 = !names.empty() && scaling != nullptr && !scaling->empty() && !scaling->contains("rope_theta");
      carry_over_scaling(main);
    }
    carry_over("partial", json::find(main, "/partial_rotary_factor"));
    if (sliding == nullptr || !sliding->is_object()) return;
    carry_over("sliding_theta", json::find(*sliding, "/rope_theta"));
    if (!scaling_of(*sliding).is_null()) obstacle = "it cannot scale the RoPE of sliding layers";
    if (!fields_.contains("sliding_theta") && sliding->value("rope_theta", Json()) != main.value("rope_theta", Json()))
      obstacle = "it has one RoPE base for all layers of this model";
  }

  std::vector<Edit> edits;
  Strings names;
  std::string obstacle;
  std::string conflict;       // an older field that says otherwise
  bool is_lost_in_5 = false;  // a rope_scaling that was added by hand hides rope_parameters

 private:
  static Json scaling_of(Json parameters) {
    const Json type = parameters.value("rope_type", parameters.value("type", Json("default")));
    if (type == "default" && !parameters.contains("mrope_section")) return nullptr;
    parameters.erase("rope_theta");
    parameters.erase("partial_rotary_factor");
    parameters["rope_type"] = type;
    return parameters;
  }

  void set(const std::string& field, const Json& value) {
    if (config_.contains(field) || contains(names, field)) return;
    names.push_back(field);
    edits.emplace_back(edit::SetJson{config_name(), level_ + "/" + field, value.dump()});
  }

  void carry_over(const char* setting, const Json* value, bool is_needed_anyway = false) {
    if (value == nullptr || !value->is_number() || !fields_.contains(setting)) return;
    const std::string field = fields_.at(setting).at(0);
    if (const Json* older = json::find(config_, "/" + field);
        older != nullptr && older->is_number() && *older != *value)
      conflict = field;
    if (is_needed_anyway || *value != fields_.at(setting).at(1)) set(field, *value);
  }

  // 4.39, and some configs of 4.57, refuse any other key.
  Json with_only_known_keys(Json scaling) {
    const Strings keys = fields_.value("scaling_keys", Strings{"factor"});
    const Json type = scaling["rope_type"];
    Json kept = {{"type", type}};
    for (const std::string& key : keys) kept[key] = scaling[key];
    if (keys.size() == 1 && type != "linear" && type != "dynamic")
      obstacle = is_for_4_39_ ? "4.39 has only linear and dynamic RoPE scaling"
                              : "it has only linear and dynamic scaling for this model";
    const bool has_more =
        json::find(scaling, "/factor") != nullptr || json::find(scaling, "/attention_factor") != nullptr;
    const char* length = "original_max_position_embeddings";
    if (keys.size() > 1 &&
        (type != "longrope" || has_more || scaling.value(length, Json()) != config_.value(length, Json())))
      obstacle = "it has only plain longrope scaling for this model";
    return kept;
  }

  void carry_over_scaling(const Json& parameters) {
    Json scaling = scaling_of(parameters);
    const Json usual = fields_.contains("scaling") ? fields_.at("scaling").at(1) : Json();
    if (scaling == usual || json::find(config_, "/rope_scaling") != nullptr) return;
    if (!scaling.is_null() && (is_for_4_39_ || fields_.contains("scaling_keys")))
      scaling = with_only_known_keys(scaling);
    if (config_.contains("rope_scaling") && scaling.is_null()) return;
    names.emplace_back("rope_scaling");
    edits.emplace_back(edit::SetJson{config_name(), level_ + "/rope_scaling", scaling.dump()});
    // transformers 5 lets rope_scaling replace rope_parameters, and then reads the rest from the older fields too.
    carry_over("theta", json::find(parameters, "/rope_theta"), true);
    carry_over("partial", json::find(parameters, "/partial_rotary_factor"), true);
  }

  const Json& config_;
  std::string level_;
  const Json& fields_;
  bool is_for_4_39_;
};

const Json* rope_fields_of(const Json& config) {
  static const Json table = json::table("rope.json");
  const auto fields = table.find(json::find_string(config, "/model_type").value_or(""));
  return fields == table.end() ? nullptr : &*fields;
}

void check_rope_at(const Context& context, const Json& config, const std::string& level,
                   std::vector<RopeTranslation>& found) {
  for (const auto& item : config.items()) {
    if (item.value().is_object() && item.key().ends_with("_config") &&
        item.key().find_first_of("/~") == std::string::npos)
      check_rope_at(context, item.value(), level + "/" + item.key(), found);
  }
  const Json* parameters = json::find(config, "/rope_parameters");
  const Json* fields = parameters != nullptr ? rope_fields_of(config) : nullptr;
  if (fields == nullptr) return;
  const bool is_for_4_39 = std::any_of(all_loaders().begin(), all_loaders().end(), [&](const Loader& loader) {
    return is_target(context, loader) && contains(loader.refuses, "newer-rope-scaling");
  });
  found.emplace_back(config, level, *fields, is_for_4_39).translate(*parameters);
}

}  // namespace

void check_rope(const Context& context, Findings& findings) {
  const Json& config = context.checkpoint.config();
  // A model that transformers 4 does not have fails there loudly, whatever its parts are.
  const std::string name = json::find_string(config, "/architectures/0").value_or("");
  if (!name.empty() && !class_behind_wrapper(config) && !architecture::is_known_class(name, Version::transformers4))
    return;

  std::vector<RopeTranslation> translations;
  check_rope_at(context, config, "", translations);
  Fix fix;
  Strings names;
  std::string obstacle;
  bool is_lost_in_5 = false;
  for (const RopeTranslation& translation : translations) {
    is_lost_in_5 = is_lost_in_5 || translation.is_lost_in_5;
    if (!translation.conflict.empty()) {
      const Severity severity = must_work(context, Version::transformers4) ? Severity::error : Severity::warning;
      Finding& finding = Reach{severity}.add(findings, config_name(), "{} and rope_parameters disagree in config.json",
                                             translation.conflict);
      finding.help = "transformers 4 reads the first, and 5 the second; give both the value of the training";
    }
    fix.edits.insert(fix.edits.end(), translation.edits.begin(), translation.edits.end());
    std::copy_if(translation.names.begin(), translation.names.end(), std::back_inserter(names),
                 [&](const std::string& field) { return !contains(names, field); });
    if (obstacle.empty()) obstacle = translation.obstacle;
  }
  if (fix.edits.empty() && obstacle.empty()) return;

  Finding& finding =
      findings.add(severity_under(context, Version::transformers4), config_name(),
                   "transformers 4 ignores rope_parameters, and silently uses its default RoPE settings");
  finding.blocks_repair = false;
  if (is_lost_in_5) {
    finding.severity = Severity::error;
    finding.message = "rope_scaling hides rope_parameters, so transformers silently uses its default RoPE base";
  } else {
    note_version(context, Version::transformers4, finding);
  }
  if (!obstacle.empty()) {
    finding.details.push_back(fmt::format("No config would give it these settings: {}.", obstacle));
    return;
  }
  fix.summary = "repeat them as " + listing(names);
  finding.fix = std::move(fix);
}

}  // namespace ckpt_doctor::rules::config_mismatch
