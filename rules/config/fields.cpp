#include <nlohmann/json.hpp>

#include "engine/versions.hpp"
#include "formats/json/json.hpp"
#include "rules/config/checks.hpp"
#include "rules/config/output_scale.hpp"
#include "rules/config/retyping.hpp"

// The values of config.json that transformers refuses, whatever the weights are.
namespace ckpt_doctor::rules::config_mismatch {
namespace {

class FieldCheck {
 public:
  FieldCheck(const Context& context, const Json& config, std::string level, Findings& findings)
      : context_(context), config_(config), level_(std::move(level)), findings_(findings) {
    const std::string type = type_named_in(config);
    older_ = model_type(Release::v4_57, type);
    newer_ = model_type(Release::v5_27, type);
  }

  void run() {
    if (!older_ && !newer_) return;
    check_dtype();
    check_kinds();
    check_quoted_numbers();
    check_rope_scaling();
    check_activations();
    check_renamed();
    check_infinities();
    for (const auto& item : config_.items()) {
      if (item.value().is_object() && item.key().ends_with("_config") &&
          item.key().find_first_of("/~") == std::string::npos)
        FieldCheck(context_, item.value(), pointer(item.key()), findings_).run();
    }
  }

 private:
  [[nodiscard]] std::string pointer(const std::string& key) const { return level_ + "/" + key; }

  Finding* refuse(const std::string& key, std::string_view why, const std::function<bool(Release)>& fails) {
    const auto affected =
        affected_versions(context_, older_ ? writer_version(context_) : Version::transformers5, [&](Release release) {
          return (architecture::is_version_5(release) ? newer_ : older_).has_value() && fails(release);
        });
    return affected ? &affected->add(findings_, config_name(), "{} is {} in config.json, and {} {}",
                                     pointer(key).substr(1), json::excerpt(config_[key]), affected->who, why)
                    : nullptr;
  }

  [[nodiscard]] Fix setting_to(const std::string& key, const std::string& text) const {
    return {"write it as " + json::quote(text), {edit::SetJson{config_name(), pointer(key), json::quote(text)}}};
  }

  // Version 4 takes null for false in one field, and for "as usual" in another.
  [[nodiscard]] Fix switching_off(const std::string& key) const {
    Fix fix{"write it as false", {edit::SetJson{config_name(), pointer(key), "false"}}};
    if (!older_ || !contains(older_->cells("numbers"), key + "=false"))
      fix.assume("null meant off, and not the default");
    return fix;
  }

  void check_dtype() {
    const std::string key = json::find(config_, "/dtype") != nullptr ? "dtype" : "torch_dtype";
    const auto name = json::find_string(config_, "/" + key);
    Finding* finding = name ? refuse(key, "knows no such dtype",
                                     [&](Release /*release*/) { return !is_listed(Release::v5_27, "dtypes", *name); })
                            : nullptr;
    if (finding == nullptr) return;
    std::string meant = lower_case(last_segment(*name));
    if (meant == "bf16") meant = "bfloat16";
    if (meant.starts_with("fp")) meant.replace(0, 2, "float");
    if (is_listed(Release::v5_27, "dtypes", meant)) finding->fix = setting_to(key, meant);
    if (meant == "auto")
      finding->fix = Fix{"remove it, so that the weights' own dtype counts",
                         {edit::SetJson{config_name(), pointer(key), std::nullopt}}};
  }

  // Version 5 checks the type of each field. Version 4 fails only where it computes with a string.
  void check_kinds() {
    for (const Strings& row : newer_ ? newer_->rows("accepts") : std::vector<Strings>()) {
      const auto kinds = split(row.at(0), ' ');
      for (const std::string& key : std::span(row).subspan(1)) {
        const auto value = config_.find(key);
        // Whether a field takes a list is known only for a list of numbers.
        if (value == config_.end() || contains(kinds, kind_of(*value)) ||
            (value->is_structured() && key != "pad_token_id"))
          continue;
        const std::string_view wanted = contains(kinds, "float")     ? "float"
                                        : contains(kinds, "integer") ? "integer"
                                                                     : "boolean";
        const bool is_computed_with = (value->is_string() || value->is_array()) && wanted != "boolean";
        Finding* finding =
            refuse(key, fmt::format("wants {} {}", wanted == "integer" ? "an" : "a", wanted),
                   [&](Release release) { return architecture::is_version_5(release) || is_computed_with; });
        if (finding == nullptr) continue;
        // Where either kind of number will do, a whole one may be a size.
        if (contains(kinds, "integer")) finding->fix = retyping(config_name(), pointer(key), *value, "integer");
        if (!finding->fix) finding->fix = retyping(config_name(), pointer(key), *value, wanted);
        if (value->is_null() && wanted == "boolean") finding->fix = switching_off(key);
      }
    }
  }

  // Version 5 declares no type for the fields that it has renamed.
  void check_quoted_numbers() {
    for (const char* key : {"rope_theta", "partial_rotary_factor"}) {
      const bool is_quoted = json::find_string(config_, fmt::format("/{}", key)).has_value();
      if (Finding* finding = refuse(key, "wants a number", [&](Release /*release*/) { return is_quoted; }))
        finding->fix = retyping(config_name(), pointer(key), config_[key], "float");
    }
  }

  // Some models have types of their own, so only the common ones and their misspellings are judged.
  void check_rope_scaling() {
    const Json* scaling = json::find(config_, "/rope_scaling");
    if (scaling == nullptr) return;
    const std::string type =
        json::find_string(*scaling, "/rope_type").value_or(json::find_string(*scaling, "/type").value_or(""));
    const Strings common{"default", "linear", "dynamic", "yarn", "longrope", "llama3"};
    if (const auto meant = type.empty() || contains(common, type) ? std::nullopt : nearest(lower_case(type), common))
      refuse("rope_scaling", fmt::format("has no such type; {} may be meant", *meant),
             [](Release /*release*/) { return true; });
    Strings needed;
    if (is_one_of(type, {"linear", "yarn", "llama3"})) needed = {"factor"};
    if (type == "llama3") needed.insert(needed.end(), {"low_freq_factor", "high_freq_factor"});
    std::erase_if(needed, [&](const std::string& key) { return scaling->contains(key); });
    refuse("rope_scaling", "also wants " + listing(needed), [&](Release /*release*/) { return !needed.empty(); });
    refuse("rope_scaling", "also wants rope_type", [&](Release release) {
      return type.empty() && scaling->contains("factor") && !architecture::is_version_5(release);
    });
  }

  void check_activations() {
    for (const std::string& key : (newer_ ? newer_ : older_).value().cells("activations")) {
      const auto name = json::find_string(config_, "/" + key);
      Finding* finding = name ? refuse(key, "knows no such activation",
                                       [&](Release release) { return !is_listed(release, "activations", *name); })
                              : nullptr;
      if (finding != nullptr && lower_case(*name) != name &&
          is_listed(Release::v4_57, "activations", lower_case(*name)))
        finding->fix = setting_to(key, lower_case(*name));
    }
  }

  void check_renamed() {
    for (const Strings& row : newer_ ? newer_->rows("renamed") : std::vector<Strings>()) {
      const std::string& old_name = row.at(0);
      const Json* value = json::find(config_, "/" + row.at(1));
      if (value == nullptr || config_.contains(old_name) || value->dump() == row.at(2)) continue;
      affected_versions(context_, Version::transformers5, Version::transformers4)
          .add(findings_, config_name(), "transformers 4 ignores {}, and takes {} for {}", row[1], row[2], old_name)
          .fix = Fix{"repeat it as " + old_name, {edit::SetJson{config_name(), pointer(old_name), value->dump()}}};
    }
  }

  // Version 5 saves a number that JSON lacks as an object, as in Mamba's time_step_limit. Both versions read it bare.
  void check_infinities() {
    const auto spelling = [](const Json& value) {
      const std::string name = json::find_string(value, "/__float__").value_or("");
      return is_one_of(name, {"Infinity", "-Infinity", "NaN"}) ? name : "";
    };
    for (const auto& item : config_.items()) {
      const Json& value = item.value();
      if (!older_ || item.key().find_first_of("/~") != std::string::npos) continue;
      std::string bare = spelling(value);
      if (value.is_array() && std::ranges::any_of(value, [&](const Json& one) { return !spelling(one).empty(); })) {
        Strings items;
        for (const Json& one : value) items.push_back(spelling(one).empty() ? one.dump() : spelling(one));
        bare = "[" + join(items, ", ") + "]";
      }
      if (bare.empty()) continue;
      affected_versions(context_, Version::transformers5, Version::transformers4)
          .add(findings_, config_name(), "transformers 4 cannot read how transformers 5 writes infinity in {}",
               item.key())
          .fix = Fix{"write it as " + bare, {edit::SetJson{config_name(), pointer(item.key()), bare}}};
    }
  }

  const Context& context_;
  const Json& config_;
  std::string level_;
  Findings& findings_;
  std::optional<Traits> older_;
  std::optional<Traits> newer_;
};

void check_output_scale(const Context& context, Findings& findings) {
  const Json& config = context.checkpoint.config();
  const WeightSet* model = context.model();
  if (!was_saved_without_output_scale(context) || json::find_flag(config, "/tie_word_embeddings") == false ||
      model == nullptr || context.tensors(*model).find("lm_head.weight") != nullptr ||
      !class_named_in(config).ends_with("ForConditionalGeneration"))
    return;
  affected_versions(context, Version::transformers5, Version::transformers4)
      .add(findings, config_name(), "transformers 4 scales the logits of a tied head, and 5 does not for this model");
}

void check_empty_quantization(const Context& context, Findings& findings) {
  const Json& config = context.checkpoint.config();
  const auto settings = config.find("quantization_config");
  const auto affected = affected_versions(context, writer_version(context), [&](Release release) {
    return settings != config.end() && settings->empty() &&
           !(settings->is_null() && architecture::is_version_5(release));
  });
  if (!affected) return;
  affected
      ->add(findings, config_name(), "quantization_config is {} in config.json, which {} refuses", settings->dump(),
            affected->who)
      .fix = Fix{"remove it", {edit::SetJson{config_name(), "/quantization_config", std::nullopt}}};
}

}  // namespace

void check_fields(const Context& context, Findings& findings) {
  const Json& config = context.checkpoint.config();
  if (!context.checkpoint.describes(Library::transformers) || json::find(config, "/auto_map/AutoConfig") != nullptr)
    return;
  FieldCheck(context, config, "", findings).run();
  check_output_scale(context, findings);
  check_empty_quantization(context, findings);
}

}  // namespace ckpt_doctor::rules::config_mismatch
