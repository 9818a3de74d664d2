#include "formats/torch/torch_tensor.hpp"

#include <array>

#include "base/limits.hpp"
#include "base/unicode.hpp"
#include "model/names.hpp"

namespace ckpt_doctor {
namespace {

using pickle::Value;
using Rebuilt = std::variant<Tensor, OpaqueEntry>;

constexpr std::string_view rebuilder_prefix = "torch._utils._rebuild_";
constexpr std::string_view subclass_rebuilder = "torch._tensor._rebuild_from_type_v2";
constexpr std::string_view parameter_class = "torch.nn.parameter.Parameter";

OpaqueEntry unusable(std::string what) { return {OpaqueEntry::Kind::unusable, "", std::move(what)}; }
OpaqueEntry harmless(std::string what) { return {OpaqueEntry::Kind::harmless, "", std::move(what)}; }

// `metadata` may ask for a negation or conjugation that the stored bytes do not include.
Rebuilt rebuild_dense(TorchFile& file, Value arguments, Value declared_dtype, Value metadata) {
  const Value id = arguments.item(0).kind() == Value::Kind::persistent_id ? arguments.item(0).item(0) : Value();
  const StorageId storage_id = StorageId::parse(id);
  const bool is_declared = !declared_dtype.is_none();
  const auto dtype = is_declared ? dtype_of_global(declared_dtype) : dtype_of_storage_name(storage_id.class_name);
  if (!dtype) {
    return harmless(
        fmt::format("a tensor of the type {}", is_declared ? declared_dtype.global_name() : storage_id.class_name));
  }
  const std::int64_t first = arguments.item(1).integer().value_or(-1);
  const auto grid = pickle::sizes_of(arguments.item(2));
  const auto strides = pickle::sizes_of(arguments.item(3));
  if (first < 0 || !grid || !strides || grid->size() != strides->size()) {
    malformed("holds a tensor with an invalid offset, shape or strides");
  }
  checked_byte_size(*grid, *dtype);

  Tensor tensor = make_tensor({}, *dtype, *grid);
  if (*dtype == DType::f4) {
    if (grid->empty()) return harmless("a float4 scalar");
    tensor.form.edit().shape.back() *= 2;
  }
  if (metadata.is_mapping()) limits::tensor_rank.enforce(metadata.object()->items.size());
  tensor.is_negated = metadata["neg"].integer().value_or(0) != 0;
  tensor.is_conjugated = metadata["conj"].integer().value_or(0) != 0 && *dtype == DType::c64;
  const bool can_negate = info(*dtype).is_float ? info(*dtype).bits >= 16 : *dtype != DType::boolean;
  if (tensor.is_negated && !can_negate) return unusable("a negated view of a type that has no negation");
  if (product(*grid) == 0) return tensor;
  if (file.defect() && file.has_lost(storage_id.key)) return tensor;

  StoragePtr storage = file.storage(id);
  const std::uint64_t start = checked_sum(storage_id.view_first, static_cast<std::uint64_t>(first));
  const std::uint64_t end = checked_sum(start, reach(*grid, *strides));
  if (checked_product(end, unit_size(*dtype)) > storage_id.byte_size)
    malformed("holds a tensor that leaves its storage");
  const std::uint64_t offset = start * unit_size(*dtype);
  tensor.form.edit().pieces.push_back(
      make_piece(std::move(storage), offset, {Shape(grid->size()), *grid, *strides}, *grid));
  return tensor;
}

OpaqueEntry describe_subclass(std::string_view class_name) {
  if (is_one_of(last_segment(class_name), {"DTensor", "ShardedTensor"})) {
    return {OpaqueEntry::Kind::partial, "", fmt::format("a {}", last_segment(class_name))};
  }
  return harmless(fmt::format("a tensor of the wrapper class {}", class_name));
}

OpaqueEntry describe_rebuilder(std::string_view kind) {
  constexpr std::array<std::array<std::string_view, 2>, 4> descriptions{{
      {"sparse", "a sparse tensor"},
      {"qtensor", "a quantized torch tensor"},
      {"meta", "a meta tensor, which has no values"},
      {"nested", "a nested tensor"},
  }};
  for (const auto& [start, description] : descriptions) {
    if (kind.starts_with(start)) return unusable(std::string(description));
  }
  return harmless(fmt::format("a tensor made by _rebuild_{}", kind));
}

Rebuilt rebuild_value(TorchFile& file, Value value, std::uint64_t depth);

Rebuilt rebuild_call(TorchFile& file, std::string_view function, Value arguments, std::uint64_t depth) {
  limits::pickle_depth.enforce(depth);
  if (function == subclass_rebuilder || function == "torch._tensor._rebuild_from_type") {
    return rebuild_call(file, arguments.item(0).global_name(), arguments.item(2), depth + 1);
  }
  if (function == parameter_class) return rebuild_value(file, arguments.item(0), depth + 1);
  if (!function.starts_with(rebuilder_prefix)) return harmless(fmt::format("an object made by {}", function));
  const std::string_view kind = function.substr(rebuilder_prefix.size());
  if (kind == "tensor") return rebuild_dense(file, arguments, {}, {});
  if (kind == "tensor_v2") return rebuild_dense(file, arguments, {}, arguments.item(6));
  if (kind == "tensor_v3") return rebuild_dense(file, arguments, arguments.item(6), arguments.item(7));
  if (kind == "parameter" || kind == "parameter_with_state") return rebuild_value(file, arguments.item(0), depth + 1);
  if (kind == "wrapper_subclass") return describe_subclass(arguments.item(0).global_name());
  if (kind != "device_tensor_from_cpu_tensor") return describe_rebuilder(kind);

  Rebuilt inner = rebuild_value(file, arguments.item(0), depth + 1);
  Tensor* tensor = std::get_if<Tensor>(&inner);
  const auto dtype = dtype_of_global(arguments.item(1));
  if (tensor == nullptr || dtype == tensor->dtype) return inner;
  if (!dtype || !can_cast(tensor->dtype) || !can_cast(*dtype)) return harmless("a tensor that changes type on loading");
  checked_byte_size(tensor->shape(), *dtype);
  tensor->dtype = *dtype;
  return inner;
}

Rebuilt rebuild_value(TorchFile& file, Value value, std::uint64_t depth) {
  if (value.kind() != Value::Kind::instance)
    return harmless(value.is_mapping() ? "a dictionary" : "a plain Python value");
  Rebuilt rebuilt = rebuild_call(file, value.class_name(), value.arguments(), depth);
  const bool is_changed_later = !value.state().is_none() || !value.object()->items.empty();
  if (is_changed_later && std::holds_alternative<Tensor>(rebuilt))
    return unusable("a tensor that the pickle goes on to modify");
  return rebuilt;
}

}  // namespace

bool is_pickled_tensor(Value value) {
  const std::string_view function = value.class_name();
  return function.starts_with(rebuilder_prefix) || function.starts_with("torch._tensor._rebuild_") ||
         function == parameter_class;
}

Rebuilt rebuild_tensor(TorchFile& file, Value value) { return rebuild_value(file, value, 0); }

Tensor dense_tensor(TorchFile& file, Value value) {
  Rebuilt rebuilt = rebuild_tensor(file, value);
  if (const auto* opaque = std::get_if<OpaqueEntry>(&rebuilt))
    malformed("holds {} where a dense tensor belongs", opaque->what);
  Tensor tensor = std::get<Tensor>(std::move(rebuilt));
  const std::uint64_t stored = tensor.pieces().empty() ? 1 : tensor.pieces()[0].storage->size;
  if (tensor.byte_size() > stored) malformed("holds a tensor that is larger than its storage");
  return tensor;
}

std::string tensor_name_of(Value key) {
  const auto name = key.string();
  limits::name_size.enforce(name.value_or("").size());
  if (!name || !is_utf8(*name) || name == "__metadata__") malformed("has a name that is not valid text");
  return std::string(*name);
}

std::uint64_t checked_byte_size(const Shape& shape, DType dtype) {
  // Counted in bits and past any zero, as the safetensors reader will count the result.
  std::uint64_t bits = 8 * unit_size(dtype);
  for (const std::uint64_t size : shape) bits = checked_product(bits, std::max<std::uint64_t>(size, 1));
  return product(shape) * unit_size(dtype);
}

std::optional<DType> dtype_of_global(Value value) {
  const std::string_view name = value.global_name();
  return first_segment(name) == "torch" ? dtype_of_torch_name(last_segment(name)) : std::nullopt;
}

}  // namespace ckpt_doctor
