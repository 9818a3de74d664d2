#include "ckpt_doctor/engine/rule.hpp"
#include "soundness.hpp"

namespace ckpt_doctor::rules::unknown_architecture {
namespace {

void check(const Context& context, Findings& findings) {
  const WeightSet* model = context.model();
  if (model == nullptr || context.checkpoint.is_of_another_library()) return;
  const Audit& audit = context.audit(*model);
  if (audit.is_oversized) return;  // a config-mismatch
  if (!is_decided(audit)) {
    findings.add(Severity::note, "config.json", "the tensors were not compared with the architecture: {}",
                 audit.undecided);
  } else if (!audit.unverified.empty() && !audit.has_packed_weights) {
    Finding& finding =
        findings.add(Severity::note, "config.json", "the shapes of {} were not compared with the architecture",
                     count_of(audit.unverified.size(), "tensor"));
    for (const std::size_t place : audit.unverified)
      finding.tensors.push_back(context.tensors(*model).all()[place]->name);
    finding.details.push_back(summarize_names(finding.tensors));
  }
}

}  // namespace

Rule rule() {
  return {
      .name = "unknown-architecture",
      .stage = Stage::model,
      .summary = "The tensors could not be compared with the architecture.",
      .explanation =
          "The class is not in the table, comes with its own code through `auto_map`, or has a config outside "
          "what the table was verified on. Missing and misshapen tensors may then go unnoticed; only layers are "
          "compared with each other.",
      .cause =
          "Nothing need be wrong. Load the model once with `output_loading_info=True` to see what transformers "
          "says.",
      .messages = {"but Transformers does not recognize this architecture"},
      .check = check,
  };
}

}  // namespace ckpt_doctor::rules::unknown_architecture
