#include <nlohmann/json.hpp>

#include "engine/versions.hpp"
#include "formats/json/json.hpp"
#include "rules/config/checks.hpp"

namespace ckpt_doctor::rules::config_mismatch {
namespace {

std::string letters_and_digits(std::string_view name) {
  std::string letters = lower_case(name);
  std::erase_if(letters, [](char letter) { return has("-_. ", {&letter, 1}); });
  return letters;
}

// No fix helps there, so no other fix may make the folder pass for such a target.
bool check_older_releases(const Context& context, const std::string& type, Findings& findings) {
  if (!model_type(Release::v4_57, type) && !model_type(Release::v5_27, type)) return false;
  const auto affected = affected_versions(context, Version::transformers5, [&](Release release) {
    return !architecture::is_version_5(release) && !model_type(release, type);
  });
  if (affected) affected->add(findings, config_name(), "{} does not have the model type {}", affected->who, type);
  return affected.has_value();
}

}  // namespace

void check_model_type(const Context& context, Findings& findings) {
  const Json& config = context.checkpoint.config();
  const std::string stated = type_named_in(config);
  const std::string class_name = class_named_in(config);
  const std::string meant = architecture::model_type_of(class_name);
  // Version 4 saves a part, such as Musicgen's decoder, under a type that only the part's own class knows.
  const bool is_part =
      meant == stated && !model_type(Release::v4_57, stated) && writer_version(context) == Version::transformers4;
  if (json::find(config, "/auto_map/AutoConfig") != nullptr || is_part ||
      check_older_releases(context, stated, findings))
    return;
  if (model_type(Release::v4_57, stated)) {
    // A part that is a language model by itself is looked up by its type, and any other is the whole's own.
    const std::string part = type_named_in(config, "/text_config");
    if (const auto type = model_type(Release::v5_27, part);
        type && type->has("generators") && !part.starts_with(stated))
      check_older_releases(context, part, findings);
    return;
  }
  if (meant.empty() || meant == stated) return;
  const bool is_plain = stated.empty() || letters_and_digits(stated) == letters_and_digits(meant);
  Finding& finding = stated.empty() ? findings.add(Severity::error, config_name(),
                                                   "config.json has no model_type, so no Auto class loads the model")
                                    : findings.add(Severity::error, config_name(),
                                                   "model_type is {} in config.json, which transformers does not know",
                                                   json::quote(stated));
  finding.blocks_repair = false;
  finding.fix = Fix{fmt::format("set it to {}, the type of {}", json::quote(meant), class_name),
                    {edit::SetJson{config_name(), "/model_type", json::quote(meant)}}};
  if (is_plain) return;
  finding.fix->assume(stated + " is not the type of a later release, or of another library");
  if (!letters_and_digits(stated).starts_with(letters_and_digits(meant))) finding.severity = Severity::warning;
}

}  // namespace ckpt_doctor::rules::config_mismatch
