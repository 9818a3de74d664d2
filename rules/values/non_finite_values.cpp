#include <array>

#include "analysis/context/affected_loaders.hpp"
#include "analysis/context/comparisons.hpp"
#include "analysis/context/quantization.hpp"
#include "analysis/loaders/module_names.hpp"
#include "analysis/loaders/name_tables.hpp"
#include "engine/rule.hpp"
#include "values/sample.hpp"

namespace ckpt_doctor::rules::non_finite_values {
namespace {

std::string position_of(const Tensor& tensor, std::uint64_t element) {
  Shape position = contiguous_strides(tensor.shape());
  for (std::size_t axis = 0; axis < position.size(); ++axis)
    position[axis] = element / position[axis] % tensor.shape()[axis];
  return shape_text(position);
}

constexpr const char* help_for_converted =
    "download it again, or check the source model with --deep and convert it to bf16";

void check_file(const Context& context, const WeightSet& set, const WeightFile& file, const FileSurvey& survey,
                Findings& findings) {
  if (!set.holds_weights) return;
  Finding* finding = nullptr;
  std::uint64_t scales = 0;
  std::uint64_t nans = 0;
  std::uint64_t infinities = 0;
  for (std::size_t i = 0; i < file.tensors.size(); ++i) {
    const Tensor& tensor = file.tensors[i];
    const TensorSurvey& found = survey.tensors[i];
    if (found.is_finite() || (found.nan_count == 0 && name_tables().may_hold_infinity.match(tensor.name))) continue;
    if (findings.ignores(tensor.name) || is_packed_into_floats(context, set, tensor)) continue;
    if (finding == nullptr) finding = &findings.add(severity_of_damage(context, set), file.name, "");
    nans += found.nan_count;
    scales += found.bad_scale_count;
    infinities += found.infinity_count;
    finding->tensors.emplace_back(tensor.name);
    if (finding->details.size() == 5) continue;
    const std::string count = tensor.blocks() != nullptr
                                  ? count_of(found.bad_scale_count, "block scale")
                                  : fmt::format("{} NaN and {} infinite of {}", with_commas(found.nan_count),
                                                with_commas(found.infinity_count), with_commas(tensor.element_count()));
    finding->details.push_back(
        fmt::format("{}: {}, the first at {}", tensor.name, count, position_of(tensor, found.first_non_finite)));
  }
  if (finding == nullptr) return;
  Strings faults;
  if (nans + infinities > 0)
    faults.push_back(nans == 0 ? count_of(infinities, "infinite value")
                     : infinities == 0
                         ? count_of(nans, "NaN value")
                         : fmt::format("{} NaN and {} infinite values", with_commas(nans), with_commas(infinities)));
  if (scales > 0) faults.push_back(count_of(scales, "NaN or infinite block scale"));
  finding->message = fmt::format("{} holds {}, in {}", set.distribution ? "the consolidated model" : file.name,
                                 join(faults, ", and "), count_of(finding->tensors.size(), "tensor"));
  if (set.is_self_contained) finding->help = help_for_converted;
}

// Other vectors may be buffers that are filled only once the model runs.
bool is_surely_trained(const Tensor& tensor) {
  const auto is_named = [&](const char* word) { return has(last_segment(tensor.name), word); };
  return tensor.shape().size() > 1 || has(tensor.name, "norm") || is_lora_tensor(tensor.name) ||
         std::ranges::any_of(std::array{"weight", "bias", "gamma", "beta", "scale"}, is_named);
}

void check_sample(const Context& context, const WeightSet& set, Findings& findings) {
  if (!set.holds_weights) return;
  const auto samples = sample_values(
      context.tensors(set).all(), [](const Tensor& tensor) { return is_embedding_or_head(tensor.name); },
      [&](const Tensor& tensor) {
        return findings.ignores(tensor.name) || is_packed_into_floats(context, set, tensor);
      });
  Strings names;
  Severity severity = Severity::warning;
  for (const auto& [tensor, has_nan, has_infinity] : samples) {
    if (!has_nan && (!has_infinity || name_tables().may_hold_infinity.match(tensor->name))) continue;
    names.emplace_back(tensor->name);
    if (set.is_self_contained || is_surely_trained(*tensor)) severity = Severity::error;
  }
  if (names.empty()) return;
  std::ranges::sort(names, natural_less);
  Finding& finding = findings.add(std::min(severity, severity_of_damage(context, set)), set.home_of(names),
                                  "there is NaN or infinity in {} of the {} that were sampled", names.size(),
                                  count_of(samples.size(), "tensor"));
  finding.details = {listing(names, 3)};
  finding.tensors = std::move(names);
  finding.help =
      set.is_self_contained ? help_for_converted : "go back to an earlier checkpoint; --deep counts all such values";
  finding.blocks_repair = false;
}

// The log is no proof: it may be older than the weights, or of steps that were skipped.
void add_logged_divergence(const Context& context, Findings& findings) {
  const auto& log = context.checkpoint.folder->training.log;
  if (!log || log->divergence.empty()) return;
  const std::string logged = fmt::format("{} logs {}{}", trainer_state_name, log->divergence,
                                         log->step ? fmt::format(" at step {}", *log->step) : "");
  if (!findings.found.empty()) return findings.found[0].details.push_back("The run diverged: " + logged + ".");
  Finding& finding = findings.add(Severity::warning, trainer_state_name, "the run seems to have diverged: {}", logged);
  if (!context.settings.deep) finding.help = "--deep shows whether any weight is NaN";
}

}  // namespace

Rule rule() {
  return {
      .name = "non-finite-values",
      .stage = Stage::values,
      .summary = "Weights hold NaN or infinity.",
      .explanation =
          "One such value spreads to every output. A plain check samples every layer and every kind of tensor, which "
          "shows a run that diverged, also if it trained only a part of the model. `--deep` scans every value of "
          "every float dtype, float8 included. Masks and clipping bounds may hold infinity. A NaN loss at the end of "
          "trainer_state.json is a warning. In a GGUF file, the scale of each quantized block counts too.",
      .cause =
          "Training diverged, or a cast to float16 overflowed. Go back to an earlier checkpoint, or cast from the "
          "float32 weights to bfloat16.",
      .advice = "go back to the last checkpoint before the run diverged",
      .messages = {"probability tensor contains either `inf`, `nan`", "has invalid data",
                   "ggml_validate_row_data: found"},
      .check = both(on_values(check_file), add_logged_divergence),
      .quick_check = both(on_loaded_sets(check_sample), add_logged_divergence),
  };
}

}  // namespace ckpt_doctor::rules::non_finite_values
