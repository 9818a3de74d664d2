#include "ranks/zero/tensor_map.hpp"

#include "base/limits.hpp"
#include "formats/torch/torch_tensor.hpp"
#include "ranks/assembly.hpp"

namespace ckpt_doctor::zero {
namespace {

// The keys are regular expressions that match one name each.
std::string name_in_pattern(pickle::Value key) {
  std::string name = tensor_name_of(key);
  std::erase_if(name, [](char letter) { return letter == '^' || letter == '$' || letter == '\\'; });
  return name;
}

// A side of a piece is an offset and strides. Nothing unless they describe a plain box of `shape`.
std::optional<Shape> origin_in(const Shape& shape, pickle::Value side) {
  checked_byte_size(shape, DType::f64);
  const std::int64_t offset = side.item(0).integer().value_or(-1);
  const Shape strides = contiguous_strides(shape);
  if (offset < 0 || product(shape) == 0 || pickle::sizes_of(side.item(1)) != strides) return std::nullopt;
  Shape origin;
  auto rest = static_cast<std::uint64_t>(offset);
  for (const std::uint64_t stride : strides) origin.push_back(std::exchange(rest, rest % stride) / stride);
  return origin;
}

}  // namespace

TensorMap read_tensor_map(pickle::Value affine_map) {
  TensorMap map;
  std::uint64_t total = 0;
  for (const auto& [key, entry] : affine_map["params"].pairs()) {
    count_name(key, total);
    MappedTensor& tensor = map[name_in_pattern(key)];
    tensor = {pickle::sizes_of(entry["logical_shape"]).value_or(Shape()), {}, affine_map["version"].integer() == 1};
    for (const auto& [rank, shard] : entry["ranks"].pairs()) {
      limits::tensor_count.enforce(total += 1 + shard["pieces"].items().size());
      for (const pickle::Value& piece : shard["pieces"].items()) {
        const auto extent = pickle::sizes_of(piece["shape"]);
        if (extent && contains(*extent, 0U)) continue;
        const auto in_whole = origin_in(tensor.shape, piece["source"]);
        const auto in_rank = origin_in(pickle::sizes_of(shard["shard_shape"]).value_or(Shape()), piece["dest"]);
        if (extent && in_whole && in_rank && in_rank->size() == extent->size() && piece["scale"].is_none()) {
          tensor.boxes.push_back(
              {static_cast<std::uint64_t>(rank.integer().value_or(-1)), *extent, *in_whole, *in_rank});
        } else {
          tensor.is_usable = false;
        }
      }
    }
  }
  return map;
}

}  // namespace ckpt_doctor::zero
