#include "engine/affected_loaders.hpp"
#include "engine/comparisons.hpp"
#include "engine/rule.hpp"
#include "loaders/name_tables.hpp"

namespace ckpt_doctor::rules::non_finite_values {
namespace {

std::string position_of(const Tensor& tensor, std::uint64_t element) {
  Shape position = contiguous_strides(tensor.shape);
  for (std::size_t axis = 0; axis < position.size(); ++axis)
    position[axis] = element / position[axis] % tensor.shape[axis];
  return shape_text(position);
}

void check(const Context& context, const WeightSet& set, const WeightFile& file, const FileSurvey& survey,
           Findings& findings) {
  Finding* finding = nullptr;
  std::uint64_t nans = 0;
  std::uint64_t infinities = 0;
  for (std::size_t i = 0; i < file.tensors.size(); ++i) {
    const Tensor& tensor = file.tensors[i];
    const TensorSurvey& found = survey.tensors[i];
    if (found.nan_count == 0 && (found.infinity_count == 0 || name_tables().may_hold_infinity.match(tensor.name)))
      continue;
    if (findings.ignores(tensor.name)) continue;
    if (finding == nullptr) finding = &findings.add(severity_of_damage(context, set), file.name, "");
    nans += found.nan_count;
    infinities += found.infinity_count;
    finding->tensors.push_back(tensor.name);
    if (finding->details.size() == 5) continue;
    finding->details.push_back(fmt::format("{}: {} NaN and {} infinite of {}, the first at {}", tensor.name,
                                           with_commas(found.nan_count), with_commas(found.infinity_count),
                                           with_commas(tensor.element_count()),
                                           position_of(tensor, found.first_non_finite)));
  }
  if (finding == nullptr) return;
  finding->message = fmt::format("{} holds {} NaN and {} infinite values, in {}",
                                 set.distribution ? "the consolidated model" : file.name, with_commas(nans),
                                 with_commas(infinities), count_of(finding->tensors.size(), "tensor"));
}

}  // namespace

Rule rule() {
  return {
      .name = "non-finite-values",
      .stage = Stage::values,
      .summary = "Weights hold NaN or infinity.",
      .explanation =
          "One such value spreads to every output. Every float dtype is scanned under `--deep`, float8 included. "
          "Masks and clipping bounds may hold infinity.",
      .cause =
          "Training diverged, or a cast to float16 overflowed. Go back to an earlier checkpoint, or cast from the "
          "float32 weights to bfloat16.",
      .messages = {"probability tensor contains either `inf`, `nan`"},
      .check = on_values(check),
  };
}

}  // namespace ckpt_doctor::rules::non_finite_values
