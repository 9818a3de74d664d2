#include <nlohmann/json.hpp>

#include "engine/audits.hpp"
#include "engine/rule.hpp"
#include "formats/json.hpp"
#include "rules/soundness.hpp"

namespace ckpt_doctor::rules::unknown_architecture {
namespace {

bool has_own_code(const Json& config) {
  const Json* map = json::find(config, "/auto_map");
  if (map == nullptr || !map->is_object()) return false;
  const auto items = map->items();
  return std::any_of(items.begin(), items.end(), [](const auto& item) { return item.key().starts_with("AutoModel"); });
}

// Why a set's tensors were not all compared with an architecture; empty when they were.
std::string gap_in(const Context& context, const WeightSet& set) {
  const Json& config = context.checkpoint.config();
  if (!set.is_intact()) return set.name() + " could not be read";
  if (set.library == Library::diffusers)
    return "there is no table for " + json::find_string(config, "/_class_name").value_or("diffusers classes");
  if (set.library == Library::transformers && has_own_code(config))
    return json::find_string(config, "/architectures/0").value_or("the model") + " is defined by the folder's own code";
  const Audit& audit = audit_of(context, set);
  if (!is_decided(audit) || audit.unverified.empty()) return audit.undecided;
  return fmt::format("the expected shape is not known for {}", count_of(audit.unverified.size(), "tensor"));
}

void record_gaps(const Context& context, Findings& findings) {
  const auto primary = context.primary_sets();
  for (const WeightSet* set : primary) {
    const std::string gap = set->library == Library::peft ? "" : gap_in(context, *set);
    if (!gap.empty()) findings.unchecked(Aspect::architecture, gap);
  }
  // No loader gets to a second copy under the default names. Any other set is loaded on request.
  Strings others;
  for (const WeightSet& set : context.checkpoint.sets) {
    const auto stands_for_it = [&](const WeightSet* chosen) {
      return chosen->library == set.library && chosen->variant == set.variant;
    };
    if (std::none_of(primary.begin(), primary.end(), stands_for_it)) others.push_back(set.name());
  }
  if (!others.empty())
    findings.unchecked(Aspect::architecture, fmt::format("{} {} not compared with a config", listing(others, 2),
                                                         others.size() == 1 ? "is" : "are"));
}

void check(const Context& context, Findings& findings) {
  record_gaps(context, findings);
  const WeightSet* model = context.model();
  if (model == nullptr || context.checkpoint.is_of_another_library()) return;
  const Audit& audit = audit_of(context, *model);
  if (audit.is_oversized) return;  // a config-mismatch
  if (!is_decided(audit)) {
    findings.add(Severity::note, config_name(), "the tensors were not compared with the architecture: {}",
                 audit.undecided);
  } else if (!audit.unverified.empty() && !audit.has_packed_weights) {
    Finding& finding =
        findings.add(Severity::note, config_name(), "the shapes of {} were not compared with the architecture",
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
      .messages = {"but Transformers does not recognize this architecture",
                   "contains custom code which must be executed"},
      .check = check,
  };
}

}  // namespace ckpt_doctor::rules::unknown_architecture
