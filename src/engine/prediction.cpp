#include "ckpt_doctor/engine/prediction.hpp"

#include <algorithm>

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

Prediction::Prediction(const Checkpoint& repaired, Options options, const std::vector<Rule>& rules)
    : options_(std::move(options)), rules_(&rules) {
  options_.deep = false;
  const Context context(repaired, options_);
  for (const Finding& error : errors_of(context))
    errors_[error.rule].insert(error.tensors.begin(), error.tensors.end());
  model_hash_ = hash_of_model(context);
}

std::vector<Finding> Prediction::errors_of(const Context& context) const {
  std::vector<Finding> errors;
  for (const Stage stage : {Stage::files, Stage::layout, Stage::tensors, Stage::model}) {
    const auto blocks = [](const Finding& finding) { return finding.blocks_repair; };
    if (stage == Stage::model && std::any_of(errors.begin(), errors.end(), blocks)) break;
    for (const Rule& rule : *rules_) {
      Findings findings(rule.name, options_);
      if (rule.stage == stage) rule.check(context, findings);
      for (Finding& finding : findings.take()) {
        if (finding.severity == Severity::error) errors.push_back(std::move(finding));
      }
    }
  }
  return errors;
}

void Prediction::require_borne_out(Checkpoint written) const {
  written.store = {};  // this very repair is unfinished
  const Context context(written, options_);
  for (const Finding& error : errors_of(context)) {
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
