#include "write/prediction.hpp"

#include <algorithm>

#include "engine/pass.hpp"

namespace ckpt_doctor {
namespace {

// Of the names, dtypes and shapes that loaders would get, in any order. The writer verifies the values.
std::uint64_t hash_of_tensors(const Context& context) {
  std::uint64_t sum = 0;
  for (const WeightSet* set : context.primary_sets()) {
    for (const Tensor* tensor : context.tensors(*set).all())
      sum += std::hash<std::string>()(
          fmt::format("{} {} {}", tensor->name, info(tensor->dtype).name, shape_text(tensor->shape())));
  }
  return sum;
}

// Of each config, tokenizer file and template. A copy may leave code and the card out.
std::map<std::string, std::size_t> hashes_of_parts(const Context& context) {
  std::map<std::string, std::size_t> hashes;
  const auto add = [&](const std::string& name, std::string_view bytes) {
    const auto file = part_of(name);
    if (file && file->part != Part::code && file->part != Part::card)
      hashes[name] = std::hash<std::string_view>()(bytes);
  };
  for (const auto& [name, file] : context.checkpoint.json_files) {
    if (!file->defect) add(name, file->text->view());
  }
  for (const auto& [name, file] : context.checkpoint.folder->raw_files) {
    if (!file->defect) add(name, file->bytes.view());
  }
  for (const auto& [name, text] : context.pending.created) add(name, text);
  return hashes;
}

Strings weight_names_of(const Checkpoint& checkpoint) {
  Strings names;
  for (const WeightSet& set : checkpoint.sets) {
    names.push_back(set.name());
    for (const WeightFile& file : set.files) names.push_back(file.name);
  }
  return names;
}

std::string text_of(const Finding& error) { return fmt::format("{} {} {}", error.rule, error.file, error.message); }

std::string without_names(std::string text, const Strings& names) {
  for (const std::string& name : names) {
    for (std::size_t at = 0; name.size() > 1 && (at = text.find(name, at)) != std::string::npos;)
      text.erase(at, name.size());
  }
  return text;
}

}  // namespace

Prediction::Prediction(const Draft& repaired, Settings settings, const std::vector<Rule>& rules)
    : settings_(std::move(settings)), rules_(&rules) {
  settings_.deep = false;
  settings_.select.clear();
  settings_.ignore.clear();
  const Context context(repaired, settings_);
  for (const auto& [stage, finding] : run_pass(context, *rules_, Allowed::none).findings) {
    if (finding.severity != Severity::error) continue;
    faulty_tensors_[finding.rule].insert(finding.tensors.begin(), finding.tensors.end());
    if (finding.tensors.empty()) other_errors_.insert(text_of(finding));
  }
  tensor_hash_ = hash_of_tensors(context);
  part_hashes_ = hashes_of_parts(context);
  weight_names_ = weight_names_of(repaired.checkpoint);
}

bool Prediction::has_foreseen(const Finding& error, const Checkpoint& written) const {
  if (error.tensors.empty()) {
    // A repair renames weight files, so their names do not count. One name may contain another.
    Strings names = weight_names_of(written);
    names.insert(names.end(), weight_names_.begin(), weight_names_.end());
    std::ranges::sort(names, std::greater(), &std::string::size);
    const std::string text = without_names(text_of(error), names);
    return std::ranges::any_of(other_errors_,
                               [&](const std::string& known) { return without_names(known, names) == text; });
  }
  const auto known = faulty_tensors_.find(error.rule);
  return known != faulty_tensors_.end() &&
         std::ranges::all_of(error.tensors, [&](const std::string& tensor) { return known->second.contains(tensor); });
}

void Prediction::require_match(Checkpoint written) const {
  written.folder.edit().backups = {};  // this very repair is unfinished
  const Context context(written, settings_);
  for (const auto& [stage, finding] : run_pass(context, *rules_, Allowed::none).findings) {
    // The writer verifies the values, and a sample of the new files may reach tensors that were strided before.
    // A file that cannot be read shows at that stage too, under a rule of another.
    const bool is_about_values = std::ranges::find(*rules_, finding.rule, &Rule::name)->stage == Stage::values;
    if (finding.severity == Severity::error && !is_about_values && !has_foreseen(finding, written))
      fail("the result would have an error that the plan did not predict, so nothing was changed. {}: {}", finding.rule,
           finding.message);
  }
  if (hash_of_tensors(context) != tensor_hash_)
    fail("loaders would not get the planned tensors from the result, so nothing was changed");
  const auto found = hashes_of_parts(context);
  const auto [planned, other] = std::ranges::mismatch(part_hashes_, found);
  if (planned != part_hashes_.end() || other != found.end()) {
    const bool is_planned = other == found.end() || (planned != part_hashes_.end() && planned->first <= other->first);
    fail("the result's {} would not be as planned, so nothing was changed", (is_planned ? planned : other)->first);
  }
}

}  // namespace ckpt_doctor
