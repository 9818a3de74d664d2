#include "ranks/verl/shares.hpp"

#include "base/limits.hpp"
#include "formats/torch/torch_tensor.hpp"
#include "model/names.hpp"
#include "model/views.hpp"

namespace ckpt_doctor::verl {
namespace {

using pickle::Value;

// A class with slots has the state (None, attributes). These are all small, which keeps look-ups quick.
Value in_state(Value state, std::string_view name) {
  const Value attributes = state.is_mapping() ? state : state.item(1);
  return attributes.is_mapping() && attributes.object()->items.size() <= 128 ? attributes[name] : Value();
}

Value field_of(Value object, std::string_view name) { return in_state(object.state(), name); }

// An axis of a mesh's layout is a number, or a tuple of those whose product it is.
std::uint64_t size_of_axis(Value axis) {
  const Shape factors =
      axis.integer() ? Shape{static_cast<std::uint64_t>(*axis.integer())} : pickle::sizes_of(axis).value_or(Shape{0});
  std::uint64_t size = 1;
  for (const std::uint64_t factor : factors) size = checked_product(size, factor);
  return size;
}

Shape shape_of_mesh(Value mesh) {
  const Value layout = field_of(mesh, "_layout");
  if (layout.is_none()) return pickle::sizes_of(field_of(mesh, "mesh").arguments().item(2)).value_or(Shape());
  const Value axes = field_of(layout, "axes");
  const Value sizes = axes.is_none() ? field_of(layout, "shape") : axes;
  if (sizes.integer()) return {size_of_axis(sizes)};
  limits::tensor_rank.enforce(sizes.items().size());
  Shape shape;
  for (const Value& axis : sizes.items())
    shape.push_back(size_of_axis(axes.is_none() ? axis : field_of(axis, "shape")));
  return shape;
}

void require_own_place(const Shape& mesh, const Shape& coordinate, RankOfWorld world) {
  std::uint64_t size = 1;
  std::uint64_t rank = 0;
  for (std::size_t axis = 0; axis < mesh.size(); ++axis) {
    if (coordinate[axis] >= mesh[axis]) malformed("places its rank outside its device mesh");
    size = checked_product(size, mesh[axis]);
    rank = rank * mesh[axis] + coordinate[axis];
  }
  if (size > world.count) malformed("is from a run of {} ranks", size);
  if (size == world.count && rank != world.rank) malformed("holds the parts of rank {}", rank);
}

void place_dtensor(TorchFile& torch, Value state, RankOfWorld world, Tensor& whole) {
  const Value spec = in_state(state, "_spec");
  const auto placements = field_of(spec, "placements").items();
  const Shape mesh = shape_of_mesh(field_of(spec, "mesh"));
  const Shape coordinate = pickle::sizes_of(field_of(field_of(spec, "mesh"), "_coordinate_on_dim")).value_or(Shape());
  if (mesh.empty() || placements.size() != mesh.size() || coordinate.size() != mesh.size())
    malformed("has a device mesh of an unknown form for {}", whole.name);
  require_own_place(mesh, coordinate, world);

  Shape origin(whole.shape().size());
  Shape extent = whole.shape();
  for (std::size_t axis = 0; axis < mesh.size(); ++axis) {
    const std::string_view kind = last_segment(placements[axis].class_name());
    if (kind == "Replicate") continue;
    const auto cut = static_cast<std::size_t>(field_of(placements[axis], "dim").integer().value_or(-1));
    // Of two cuts of one axis, only the run knows which came first.
    if (kind != "Shard" || cut >= extent.size() || extent[cut] != whole.shape()[cut])
      malformed("holds {} with the placement {}, which ckpt-doctor does not know", whole.name, kind.substr(0, 80));
    const std::uint64_t share = (extent[cut] + mesh[axis] - 1) / mesh[axis];
    origin[cut] = std::min(extent[cut], coordinate[axis] * share);
    extent[cut] = std::min(share, extent[cut] - origin[cut]);
  }
  const Tensor local = dense_tensor(torch, in_state(state, "_local_tensor"));
  if (local.element_count() == 0 && product(extent) == 0) return;
  if (local.shape() != extent)
    malformed("holds {} of {}, where its placement gives {}", shape_text(local.shape()), whole.name,
              shape_text(extent));
  place(local, origin, whole);
}

void place_sharded_tensor(TorchFile& torch, Value state, RankOfWorld world, Tensor& whole) {
  const auto saved_by = field_of(state.item(2), "global_rank").integer();
  if (saved_by && static_cast<std::uint64_t>(*saved_by) != world.rank)
    malformed("holds the parts of rank {}", *saved_by);
  limits::rank_count.enforce(state.item(0).items().size());
  for (const Value& shard : state.item(0).items()) {
    const Tensor local = dense_tensor(torch, field_of(shard, "tensor"));
    const auto origin = pickle::sizes_of(field_of(field_of(shard, "metadata"), "shard_offsets"));
    if (!origin) malformed("does not say where its part of {} lies", whole.name);
    if (local.element_count() > 0) place(local, *origin, whole);
  }
}

}  // namespace

Tensor share_of(TorchFile& torch, Value value, const Name& name, RankOfWorld world) {
  // _rebuild_from_type_v2(_rebuild_wrapper_subclass, class, (class, dtype, size, ...), state)
  const Value arguments = value.arguments();
  const std::string_view kind = last_segment(arguments.item(1).global_name());
  if (!is_one_of(kind, {"DTensor", "ShardedTensor"})) {
    Tensor local = dense_tensor(torch, value);
    local.name = name;
    Tensor whole = make_tensor(name, local.dtype, local.shape());
    place(local, Shape(local.shape().size()), whole);
    return whole;
  }
  const auto dtype = dtype_of_global(arguments.item(2).item(1));
  const auto shape = pickle::sizes_of(arguments.item(2).item(2));
  if (!dtype || !shape) malformed("gives {} no valid dtype or shape", name);
  checked_byte_size(*shape, *dtype);
  Tensor whole = make_tensor(name, *dtype, *shape);
  (kind == "DTensor" ? place_dtensor : place_sharded_tensor)(torch, arguments.item(3), world, whole);
  return whole;
}

}  // namespace ckpt_doctor::verl
