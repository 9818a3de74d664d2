#include <nlohmann/json.hpp>

#include "analysis/context/audits.hpp"
#include "analysis/context/quantization.hpp"
#include "engine/rule.hpp"
#include "formats/json/json.hpp"
#include "rules/model/nearest_class.hpp"

namespace ckpt_doctor::rules::unknown_architecture {
namespace {

bool has_own_code(const Json& config) {
  const Json* map = json::find(config, "/auto_map");
  if (map == nullptr || !map->is_object()) return false;
  const auto items = map->items();
  return std::any_of(items.begin(), items.end(), [](const auto& item) { return item.key().starts_with("AutoModel"); });
}

// The audit that the set was compared with in full; null when there is none.
const Audit* deciding_audit(const Context& context, const WeightSet& set) {
  if (is_decided(audit_of(context, set))) return &audit_of(context, set);
  const NearestClass nearest = nearest_class(context, set);
  return nearest.fits() ? nearest.audit : nullptr;
}

// The size of a packed weight is confirmed by its scheme.
std::size_t unverified_count(const Context& context, const WeightSet& set, const Audit& audit) {
  if (audit.packed.empty() || &audit != &audit_of(context, set)) return audit.unverified.size();
  std::vector<bool> has_scheme(context.tensors(set).all().size());
  for (const architecture::PackedGroup& group : packed_weights(context, set)) {
    for (const std::size_t place : group.members) has_scheme[place] = group.scheme != nullptr;
  }
  const auto is_confirmed = [&](const architecture::Packed& packed) { return has_scheme[packed.stored]; };
  return audit.unverified.size() - static_cast<std::size_t>(std::ranges::count_if(audit.packed, is_confirmed));
}

// Why a set's tensors were not all compared with an architecture; empty when they were.
std::string gap_in(const Context& context, const WeightSet& set) {
  const Json& config = context.checkpoint.config();
  if (!set.is_intact()) return set.name() + " could not be read";
  if (set.library == Library::transformers && is_dense_module(config)) return "";
  if (set.library == Library::transformers && is_timm_model(config))
    return "of a timm model, only the classifier is compared";
  if (set.library == Library::transformers && has_own_code(config))
    return json::find_string(config, "/architectures/0").value_or("the model") + " is defined by the folder's own code";
  const Audit* audit = deciding_audit(context, set);
  if (audit == nullptr) return audit_of(context, set).undecided;
  const std::size_t count = unverified_count(context, set, *audit);
  return count == 0 ? "" : fmt::format("the expected shape is not known for {}", count_of(count, "tensor"));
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
    if (std::ranges::none_of(primary, stands_for_it)) others.push_back(set.name());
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
    if (nearest_class(context, *model).fits()) return;
    findings.add(Severity::note, config_name(), "the tensors were not compared with the architecture: {}",
                 audit.undecided);
  } else if (!audit.unverified.empty() && !audit.has_packed_weights) {
    Finding& finding =
        findings.add(Severity::note, config_name(), "the shapes of {} were not compared with the architecture",
                     count_of(audit.unverified.size(), "tensor"));
    for (const std::size_t place : audit.unverified)
      finding.tensors.emplace_back(context.tensors(*model).all()[place]->name);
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
          "The class is not in the table or comes with its own code through `auto_map`, and no built-in class has "
          "just these tensors; or the config is outside what the table was verified on. Missing and misshapen tensors "
          "may then go unnoticed. Layers are still counted, and compared with each other. "
          "The same holds for a GGUF file of an architecture that its own table lacks.",
      .cause =
          "Nothing need be wrong. Load the model once with `output_loading_info=True` to see what transformers "
          "says.",
      .advice = "update the loader, or pass trust_remote_code=True if you trust the folder's code",
      .messages = {"CLIP cannot be used as main model", "unknown projector type",
                   "but Transformers does not recognize this architecture",
                   "contains custom code which must be executed", "unknown model architecture",
                   "unsupported model architecture: 'clip'"},
      .check = both(check, format_faults(FormatFault::architecture)),
  };
}

}  // namespace ckpt_doctor::rules::unknown_architecture
