#include "engine/prediction.hpp"

#include <algorithm>

#include "engine/pass.hpp"

namespace ckpt_doctor {
namespace {

// Of the names, dtypes and shapes that loaders would get, in any order. The writer verifies the values.
std::uint64_t hash_of_model(const Context& context) {
  std::uint64_t sum = 0;
  for (const WeightSet* set : context.primary_sets()) {
    for (const Tensor* tensor : context.tensors(*set).all())
      sum += std::hash<std::string>()(
          fmt::format("{} {} {}", tensor->name, info(tensor->dtype).name, shape_text(tensor->shape)));
  }
  return sum;
}

}  // namespace

Prediction::Prediction(const Checkpoint& repaired, Settings settings, const std::vector<Rule>& rules)
    : settings_(std::move(settings)), rules_(&rules) {
  settings_.deep = false;
  settings_.select.clear();
  settings_.ignore.clear();
  const Context context(repaired, settings_);
  for (const auto& [stage, finding] : run_pass(context, *rules_, Allowed::none).findings) {
    if (finding.severity == Severity::error)
      errors_[finding.rule].insert(finding.tensors.begin(), finding.tensors.end());
  }
  model_hash_ = hash_of_model(context);
}

void Prediction::require_match(Checkpoint written) const {
  written.backups = {};  // this very repair is unfinished
  const Context context(written, settings_);
  for (const StagedFinding& found : run_pass(context, *rules_, Allowed::none).findings) {
    const Finding& error = found.finding;
    // The writer verifies the values, and a sample of the new files may reach tensors that were strided before.
    if (error.severity != Severity::error || found.stage == Stage::values) continue;
    const auto known = errors_.find(error.rule);
    const auto is_known = [&](const std::string& tensor) { return known->second.contains(tensor); };
    if (known == errors_.end() || !std::all_of(error.tensors.begin(), error.tensors.end(), is_known))
      fail("the result would have an error that the plan did not predict, so nothing was changed. {}: {}", error.rule,
           error.message);
  }
  if (hash_of_model(context) != model_hash_)
    fail("loaders would not get the planned tensors from the result, so nothing was changed");
}

}  // namespace ckpt_doctor
