#include <nlohmann/json.hpp>

#include "formats/json.hpp"
#include "rules/config/checks.hpp"
#include "rules/versions.hpp"

namespace ckpt_doctor::rules::config_mismatch {
namespace {

std::string letters_and_digits(std::string_view name) {
  std::string letters = lower_case(name);
  std::erase_if(letters, [](char letter) { return has("-_. ", {&letter, 1}); });
  return letters;
}

}  // namespace

void check_model_type(const Context& context, Findings& findings) {
  const Json& config = context.checkpoint.config();
  const std::string stated = json::find_string(config, "/model_type").value_or("");
  if (json::find(config, "/auto_map/AutoConfig") != nullptr || model_type(Release::v4_57, stated)) return;
  if (model_type(Release::v5_27, stated)) {
    reach_of(context, Version::transformers5, Version::transformers4)
        .add(findings, config_name(), "transformers 4 does not have the model type {}", stated);
    return;
  }
  const std::string class_name = json::find_string(config, "/architectures/0").value_or("");
  const std::string meant = architecture::model_type_of(class_name);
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
