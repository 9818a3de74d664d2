#include "write/prediction.hpp"

#include "engine/pass.hpp"
#include "rules/registry.hpp"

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

// Of the keys and tensors of those self-contained files that are written.
void add_header_hashes(const Checkpoint& checkpoint, const std::function<bool(const WeightFile&)>& is_written,
                       std::map<std::string, std::size_t>& hashes) {
  for (const WeightSet& set : checkpoint.self_contained) {
    for (const WeightFile& file : set.files) {
      if (is_written(file) && file.is_intact())
        hashes[file.name] = std::hash<std::string>()(file.header->bytes(*file.file));
    }
  }
}

std::vector<Prediction::Subject> subjects_of(const Finding& error, const Checkpoint& checkpoint) {
  std::vector<Prediction::Subject> subjects;
  for (const std::string& tensor : error.tensors) subjects.emplace_back(error.rule, "", tensor);
  // A repair renames weight files, so their names do not count.
  const auto holds_it = [&](const WeightSet& set) {
    return set.name() == error.file || std::ranges::count(set.files, error.file, &WeightFile::name) > 0;
  };
  if (subjects.empty())
    subjects.emplace_back(error.rule, std::ranges::any_of(checkpoint.sets, holds_it) ? "" : error.file, "");
  return subjects;
}

}  // namespace

Prediction predict(const Draft& draft, Settings settings) {
  settings.deep = false;
  settings.select.clear();
  settings.ignore.clear();
  Prediction prediction{std::move(settings)};
  const Context context(draft, prediction.settings);
  for (const Finding& finding : run_pass(context, all_rules(), Allowed::none).findings) {
    if (finding.severity != Severity::error) continue;
    for (const Prediction::Subject& subject : subjects_of(finding, draft.checkpoint))
      ++prediction.error_counts[subject];
  }
  prediction.part_hashes = hashes_of_parts(context);
  add_header_hashes(draft.checkpoint, &WeightFile::rewrite, prediction.part_hashes);
  prediction.tensor_hash = hash_of_tensors(context);
  return prediction;
}

void require_match(const Prediction& prediction, Checkpoint written) {
  written.folder.edit().backups = {};  // this very repair is unfinished
  const Context context(written, prediction.settings);
  auto unmatched = prediction.error_counts;
  for (const Finding& finding : run_pass(context, all_rules(), Allowed::none).findings) {
    // The writer verifies the values, and a sample of the new files may reach tensors that were strided before.
    // A file that cannot be read shows at that stage too, under a rule of another.
    if (finding.severity != Severity::error || rule_named(finding.rule).stage == Stage::values) continue;
    for (const Prediction::Subject& subject : subjects_of(finding, written)) {
      if (unmatched[subject]-- == 0)
        fail("the result would have an error that the plan did not predict, so nothing was changed. {}: {}",
             finding.rule, finding.message);
    }
  }
  if (hash_of_tensors(context) != prediction.tensor_hash)
    fail("loaders would not get the planned tensors from the result, so nothing was changed");
  const auto& wanted = prediction.part_hashes;
  auto found = hashes_of_parts(context);
  add_header_hashes(
      written, [&](const WeightFile& file) { return wanted.contains(file.name); }, found);
  const auto [planned, other] = std::ranges::mismatch(wanted, found);
  if (planned != wanted.end() || other != found.end()) {
    const bool is_planned = other == found.end() || (planned != wanted.end() && planned->first <= other->first);
    fail("the result's {} would not be as planned, so nothing was changed", (is_planned ? planned : other)->first);
  }
}

}  // namespace ckpt_doctor
