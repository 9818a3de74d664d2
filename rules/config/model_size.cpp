#include "analysis/context/audits.hpp"
#include "base/limits.hpp"
#include "rules/config/checks.hpp"

namespace ckpt_doctor::rules::config_mismatch {

void check_size(const Context& context, const WeightSet& model, Findings& findings) {
  if (!audit_of(context, model).is_oversized) return;
  findings.add(Severity::error, config_name(), "config.json {}", limits::described_tensors.complaint()).help =
      fmt::format("only {} stored; correct the number of layers or experts",
                  count_is(context.tensors(model).all().size(), "tensor"));
}

}  // namespace ckpt_doctor::rules::config_mismatch
