#include "analysis/context/affected_loaders.hpp"
#include "analysis/context/audits.hpp"
#include "formats/json/json.hpp"
#include "rules/config/checks.hpp"

namespace ckpt_doctor::rules::config_mismatch {

void check_class_name(const Context& context, const WeightSet& model, Findings& findings) {
  const Json& config = context.checkpoint.config();
  if (!class_behind_wrapper(config)) return;
  const Audit& audit = audit_of(context, model);
  const AffectedLoaders affected = loaders_refusing(context, model, "unknown-class-name");
  Finding& finding = findings.add(affected.severity(), config_name(), "config.json names the wrapper class {}",
                                  class_named_in(config));
  finding.blocks_repair = false;
  if (!affected.empty()) finding.details.push_back("Refused by " + affected.text() + ".");
  if (!is_complete(audit)) return;
  finding.fix = Fix{"name " + audit.class_name + " instead",
                    {edit::SetJson{config_name(), "/architectures", "[" + json::quote(audit.class_name) + "]"}}};
}

}  // namespace ckpt_doctor::rules::config_mismatch
