#include "analysis/lora/updates.hpp"

#include <cmath>

#include "values/reader.hpp"

namespace ckpt_doctor::lora {
namespace {

// Expert e has rows e * r to e * r + r - 1 of A, and columns e, e + E and so on of B.
LowRankUpdate update_of_experts(const Placement& placement, std::uint64_t experts) {
  const Tensor& down = *placement.module->down;
  const std::uint64_t rank = down.shape()[0] / experts;
  const MatrixView a{down, down.shape()[1], 1, 0, rank * down.shape()[1]};
  const MatrixView b{*placement.module->up, rank * experts, experts, 0, 1};
  LowRankUpdate update = placement.is_transposed ? LowRankUpdate{a.transposed(), b.transposed()} : LowRankUpdate{b, a};
  update.rank = rank;
  update.batches = experts;
  return update;
}

LowRankUpdate update_of_layer(const Placement& placement) {
  const Module& module = *placement.module;
  const std::uint64_t rank = module.down->shape()[0];
  const MatrixView a{*module.down, module.down->element_count() / rank};
  const MatrixView b{*module.up, rank};
  LowRankUpdate update = placement.is_transposed ? LowRankUpdate{a.transposed(), b.transposed()} : LowRankUpdate{b, a};
  update.rank = rank;
  if (module.magnitudes != nullptr) update.magnitudes = *module.magnitudes;
  update.normalizes_columns = placement.is_transposed;
  return update;
}

}  // namespace

std::vector<std::pair<const Parameter*, LowRankUpdate>> updates_of(const Placement& placement, const Fit& fit,
                                                                   const Config& config) {
  const Parameter& parameter = *placement.parameter;
  const Shape shape = fit.shape_of(parameter);
  LowRankUpdate update = placement.is_of_parameter && shape.size() == 3 ? update_of_experts(placement, shape[0])
                                                                        : update_of_layer(placement);
  update.scale = config.scale_of(placement.target);
  // PEFT adds to a Linear in float32, and rounds the update first for the other kinds. 0.22 no longer does for
  // convolutions.
  update.is_rounded = placement.is_of_parameter || placement.module->is_embedding ||
                      (shape.size() > 2 && natural_less(config.peft_version(), "0.22"));
  if (parameter.parts.empty()) return {{&parameter, update}};

  std::vector<std::pair<const Parameter*, LowRankUpdate>> updates;
  const std::vector<Parameter>& all = fit.base->parameters.all;
  std::uint64_t first_row = 0;
  for (const std::vector<std::size_t>& part : parameter.parts) {
    for (std::size_t expert = 0; expert < part.size(); ++expert) {
      LowRankUpdate& own = updates.emplace_back(&all[part[expert]], update).second;
      own.batches = 0;
      own.left.offset = expert * own.left.batch_stride + first_row * own.left.row_stride;
      own.right.offset = expert * own.right.batch_stride;
    }
    first_row += fit.shape_of(all[part[0]])[0];
  }
  return updates;
}

void ChangeSample::add(const Tensor& before, const Tensor& with_wanted, const Tensor& with_found,
                       std::optional<std::uint64_t> first) {
  const std::uint64_t count = std::min(before.element_count() - first.value_or(0), length);
  const auto part_of = [&](const Tensor& tensor) {
    std::vector<float> part(count);
    read_floats(tensor, first.value_or((before.element_count() - count) / 2), part);
    return part;
  };
  const std::vector<float> start = part_of(before);
  const std::vector<float> one = part_of(with_wanted);
  const std::vector<float> other = part_of(with_found);
  for (std::size_t i = 0; i < count; ++i) {
    const double wanted_change = double{one[i]} - start[i];
    const double found_change = double{other[i]} - start[i];
    wanted += wanted_change * wanted_change;
    found += found_change * found_change;
    products += wanted_change * found_change;
    values += double{start[i]} * start[i];
  }
}

double ChangeSample::agreement() const {
  return std::max(1 - std::sqrt(std::max(wanted + found - 2 * products, 0.0) / wanted), 0.0);
}

}  // namespace ckpt_doctor::lora
