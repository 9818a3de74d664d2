#include "values/sample.hpp"

#include <cmath>
#include <map>

#include "base/parallel.hpp"
#include "values/cast.hpp"
#include "values/reader.hpp"
#include "values/triage.hpp"

namespace ckpt_doctor {
namespace {

// To reach the middle of a compressed storage or of a strided view takes many reads.
bool is_cheap_to_sample(const Tensor& tensor) {
  const auto is_plain_run = [](const Piece& piece) { return !piece.storage->deflated_size && !piece.box; };
  return !tensor.formula && std::all_of(tensor.pieces.begin(), tensor.pieces.end(), is_plain_run);
}

void read_sample(Sample& sample) {
  Tensor tensor = *sample.tensor;
  tensor.dtype = tensor.stored_dtype;
  const std::uint64_t unit = unit_size(tensor.dtype);
  std::vector<char> bytes(std::min(sample_size, tensor.byte_size()));
  read_values(tensor, (tensor.byte_size() - bytes.size()) / 2 / unit * unit, bytes);
  if (!triage(tensor.dtype, bytes).has_non_finite) return;
  for (std::size_t at = 0; at < bytes.size(); at += unit) {
    const double value = decode_element(tensor.dtype, bytes.data() + at);
    sample.has_nan |= std::isnan(value);
    sample.has_infinity |= std::isinf(value);
  }
}

}  // namespace

std::vector<Sample> sample_values(const std::vector<const Tensor*>& tensors,
                                  const std::function<bool(const Tensor&)>& comes_first,
                                  const std::function<bool(const Tensor&)>& is_left_out) {
  std::map<std::pair<int, std::size_t>, const Tensor*> chosen;
  for (const Tensor* tensor : tensors) {
    const DTypeInfo& dtype = info(tensor->stored_dtype);
    if (!dtype.is_float || dtype.bits < 8 || tensor->stored_dtype == DType::c64) continue;
    const std::pair rank(tensor->shape.size() < 2 ? 2
                         : comes_first(*tensor)   ? 0
                                                  : 1,
                         std::hash<std::string>()(tensor->name));
    if ((chosen.size() == sampled_tensors && rank > chosen.rbegin()->first) || tensor->element_count() == 0 ||
        !is_cheap_to_sample(*tensor) || is_left_out(*tensor))
      continue;
    chosen[rank] = tensor;
    if (chosen.size() > sampled_tensors) chosen.erase(std::prev(chosen.end()));
  }
  std::vector<Sample> samples;
  for (const auto& [rank, tensor] : chosen) samples.push_back({tensor});
  concurrent_for(samples.size(), [&](std::size_t place) { read_sample(samples[place]); });
  return samples;
}

}  // namespace ckpt_doctor
