#include "model/tensor.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <map>

#include "base/cursor.hpp"

namespace ckpt_doctor {

void for_each_storage(const Tensor& tensor, const std::function<void(const StoragePtr&)>& visit) {
  for (const Piece& piece : tensor.pieces()) {
    if (piece.storage) visit(piece.storage);
  }
  if (!tensor.formula()) return;
  for (const Tensor& input : tensor.formula()->inputs) for_each_storage(input, visit);
}

Tensor make_tensor(Name name, DType dtype, Shape shape) {
  return {.name = std::move(name), .dtype = dtype, .stored_dtype = dtype, .form = Shared(TensorForm{std::move(shape)})};
}

std::vector<const Tensor*> pointers_to(const std::vector<Tensor>& tensors) {
  std::vector<const Tensor*> pointers;
  pointers.reserve(tensors.size());
  for (const Tensor& tensor : tensors) pointers.push_back(&tensor);
  return pointers;
}

DType main_dtype_of(const std::vector<const Tensor*>& tensors) {
  std::map<DType, std::uint64_t> counts{{DType::f32, 0}};
  for (const Tensor* tensor : tensors) {
    if (can_cast(tensor->dtype)) counts[tensor->dtype] += tensor->element_count();
  }
  return std::ranges::max_element(counts, {}, [](const auto& entry) { return entry.second; })->first;
}

std::uint64_t product(const Shape& shape) {
  std::uint64_t count = 1;
  for (const std::uint64_t size : shape) count *= size;
  return count;
}

Piece Tensor::detached_piece(std::size_t place) const {
  Piece piece = pieces().at(place);
  piece.start += base;
  return piece;
}

std::uint64_t Tensor::element_count() const { return product(shape()); }

std::uint64_t Tensor::byte_size() const {
  return form->blocks ? element_count() / blocks()->values * blocks()->bytes : element_count() * info(dtype).bits / 8;
}

Shape Tensor::grid() const {
  Shape units = shape();
  if (dtype == DType::f4 && !units.empty()) units.back() /= 2;
  if (form->blocks && !units.empty()) units.back() = units.back() / blocks()->values * blocks()->bytes;
  return units;
}

bool Tensor::is_verbatim() const {
  return pieces().size() == 1 && !pieces()[0].box && !pieces()[0].storage->deflated_size &&
         !pieces()[0].storage->is_big_endian && dtype == stored_dtype && !is_negated && !is_conjugated;
}

bool Tensor::is_strided() const {
  return std::ranges::any_of(pieces(), [](const Piece& piece) { return piece.box != nullptr; });
}

Shape contiguous_strides(const Shape& shape) {
  Shape strides(shape.size(), 1);
  for (std::size_t axis = shape.size(); axis > 1; --axis) strides[axis - 2] = strides[axis - 1] * shape[axis - 1];
  return strides;
}

std::string shape_text(const Shape& shape) { return fmt::format("[{}]", fmt::join(shape, ", ")); }

std::uint64_t reach(const Shape& extent, const Shape& strides) {
  std::uint64_t units = 1;
  if (contains(extent, 0U)) return 0;
  for (std::size_t axis = 0; axis < extent.size(); ++axis) {
    units = checked_sum(units, checked_product(extent[axis] - 1, strides[axis]));
  }
  return units;
}

Piece make_piece(StoragePtr storage, std::uint64_t offset, Box box, const Shape& grid) {
  const Shape grid_strides = contiguous_strides(grid);
  Piece piece{std::move(storage), offset, 0, reach(box.extent, grid_strides), nullptr};
  bool is_run = piece.count == product(box.extent);
  for (std::size_t axis = 0; axis < grid.size(); ++axis) {
    piece.first += box.origin[axis] * grid_strides[axis];
    is_run = is_run && (box.extent[axis] == 1 || box.strides[axis] == grid_strides[axis]);
  }
  if (!is_run) piece.box = std::make_shared<const Box>(std::move(box));
  return piece;
}

bool is_same_view(const Tensor& left, const Tensor& right) {
  const auto is_same_piece = [&](const Piece& one, const Piece& other) {
    return one.storage == other.storage && left.offset_of(one) == right.offset_of(other) && one.first == other.first &&
           one.count == other.count && (one.box && other.box ? *one.box == *other.box : one.box == other.box);
  };
  return left.dtype == right.dtype && left.stored_dtype == right.stored_dtype && left.shape() == right.shape() &&
         left.is_negated == right.is_negated && left.is_conjugated == right.is_conjugated &&
         left.formula() == right.formula() && std::ranges::equal(left.pieces(), right.pieces(), is_same_piece);
}

}  // namespace ckpt_doctor
