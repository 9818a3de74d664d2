#include "rules/model/nearest_class.hpp"

#include <unordered_set>

namespace ckpt_doctor::rules {

NearestClass nearest_class(const Context& context, const WeightSet& set) {
  if (is_decided(audit_of(context, set))) return {};
  const Audit& audit = nearest_audit(context, set);
  if (!is_decided(audit) || audit.matched == 0) return {};
  const std::vector<const Tensor*>& tensors = context.tensors(set).all();
  // A head of its own leaves the layers comparable. Other tensors within them show another architecture.
  for (const architecture::Unexpected& extra : audit.unexpected) {
    if (!extra.skipped_by_loader && is_in_numbered_module(tensors[extra.stored]->name)) return {};
  }
  const bool has_own_code = architecture::names_remote_model(context.checkpoint.config());
  NearestClass nearest{.audit = &audit, .has_same_tensors = audit.unexpected_count() == 0};
  nearest.doubt =
      has_own_code ? "transformers loads that class unless it is told to trust the folder's own code, which may differ."
                   : "transformers loads that class by the model type. The class in `architectures` may differ.";
  if (audit.missing.empty()) return nearest;
  std::unordered_set<std::string> patterns;
  for (const Tensor* tensor : tensors) patterns.insert(without_numbers(tensor->name));
  for (const architecture::Missing& missing : audit.missing) {
    if (missing.absence != architecture::Absence::damage) continue;
    const bool is_in_other_layers = patterns.contains(without_numbers(missing.name));
    // Own code often does without the head, or without biases and norms. It hardly does without a layer's matrix.
    const bool is_layer_matrix = missing.shape.size() > 1 && is_in_numbered_module(missing.name);
    if (is_in_other_layers || (nearest.has_same_tensors && (is_layer_matrix || !has_own_code)))
      nearest.missing.push_back(missing.name);
    if (is_in_other_layers && nearest.has_same_tensors && !has_own_code) nearest.severity_of_missing = Severity::error;
  }
  return nearest;
}

}  // namespace ckpt_doctor::rules
