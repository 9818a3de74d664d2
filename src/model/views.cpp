#include "model/views.hpp"

#include "base/cursor.hpp"
#include "base/limits.hpp"

namespace ckpt_doctor {
namespace {

// A piece as a box, whether or not it is a run.
struct Block {
  StoragePtr storage;
  std::uint64_t offset = 0;
  Box box;
};

// The largest box at the start of a run: the rest of a row, whole rows or whole planes.
Box leading_box(std::uint64_t first, std::uint64_t count, const Shape& shape) {
  Box box{Shape(shape.size()), shape, contiguous_strides(shape)};
  bool is_whole = false;  // from here on, each axis is taken in full
  for (std::size_t axis = 0; axis < shape.size() && !is_whole; ++axis) {
    const std::uint64_t stride = box.strides[axis];
    box.origin[axis] = first / stride % shape[axis];
    is_whole = first % stride == 0 && count >= stride;
    box.extent[axis] = is_whole ? std::min(count / stride, shape[axis] - box.origin[axis]) : 1;
  }
  return box;
}

void require_plain(const Tensor& tensor) {
  if (!is_plain_view(tensor)) malformed("{} is stored in a form that cannot be cut or joined", tensor.name);
}

// Of the pieces that reach into the units `first` to `end`.
std::vector<Block> blocks_of(const Tensor& tensor, std::uint64_t first = 0, std::uint64_t end = UINT64_MAX) {
  std::vector<Block> blocks;
  for (const Piece& piece : tensor.pieces()) {
    if (piece.first >= end || piece.first + piece.count <= first) continue;
    if (piece.box) blocks.push_back({piece.storage, tensor.offset_of(piece), *piece.box});
    for (std::uint64_t done = 0; !piece.box && done < piece.count; done += product(blocks.back().box.extent)) {
      blocks.push_back({piece.storage, tensor.offset_of(piece) + done * unit_size(tensor.dtype),
                        leading_box(piece.first + done, piece.count - done, tensor.shape())});
    }
  }
  return blocks;
}

void add_block(Block block, Tensor& tensor) {
  Piece piece = make_piece(std::move(block.storage), block.offset, std::move(block.box), tensor.shape());
  limits::tensor_count.enforce(tensor.pieces().size() + 1);
  tensor.form.edit().pieces.push_back(std::move(piece));
}

}  // namespace

bool is_plain_view(const Tensor& tensor) {
  return tensor.dtype == tensor.stored_dtype && info(tensor.dtype).bits >= 8 && !tensor.is_negated &&
         !tensor.is_conjugated && tensor.formula() == nullptr && tensor.blocks() == nullptr &&
         tensor.pieces().empty() == (tensor.element_count() == 0) &&
         (tensor.pieces().empty() || !tensor.pieces()[0].storage->is_big_endian);
}

Box box_of(const Piece& piece, const Shape& shape) {
  return piece.box ? *piece.box : leading_box(piece.first, piece.count, shape);
}

void place(const Tensor& part, const Shape& origin, Tensor& whole) {
  const Shape shape = whole.shape();
  bool fits = origin.size() == shape.size() && part.shape().size() == shape.size();
  for (std::size_t axis = 0; fits && axis < shape.size(); ++axis)
    fits = checked_sum(origin[axis], part.shape()[axis]) <= shape[axis];
  if (!fits || part.dtype != whole.dtype || !is_plain_view(part))
    malformed("a chunk of {} does not fit its shape or dtype", whole.name);
  for (Block& block : blocks_of(part)) {
    for (std::size_t axis = 0; axis < shape.size(); ++axis) block.box.origin[axis] += origin[axis];
    add_block(std::move(block), whole);
  }
}

Tensor narrow(const Tensor& tensor, std::size_t axis, std::uint64_t first, std::uint64_t count, std::uint64_t step) {
  require_plain(tensor);
  const std::uint64_t end = checked_sum(first, count == 0 ? 0 : checked_product(count - 1, step) + 1);
  if (axis >= tensor.shape().size() || end > tensor.shape()[axis])
    malformed("{} has the shape {}, which is too small", tensor.name, shape_text(tensor.shape()));
  Tensor part = make_tensor(tensor.name, tensor.dtype, tensor.shape());
  part.form.edit().shape[axis] = count;
  const std::uint64_t row = contiguous_strides(tensor.shape())[0];
  for (Block& block : axis == 0 ? blocks_of(tensor, first * row, end * row) : blocks_of(tensor)) {
    Box& box = block.box;
    const auto taken_before = [&](std::uint64_t index) {
      return index <= first ? 0 : std::min(count, (index - first + step - 1) / step);
    };
    const std::uint64_t low = taken_before(box.origin[axis]);
    const std::uint64_t high = taken_before(box.origin[axis] + box.extent[axis]);
    if (low == high) continue;
    block.offset += (first + low * step - box.origin[axis]) * box.strides[axis] * unit_size(tensor.dtype);
    box.origin[axis] = low;
    box.extent[axis] = high - low;
    box.strides[axis] *= step;
    add_block(std::move(block), part);
  }
  return part;
}

std::vector<Tensor> split_evenly(const Tensor& tensor, std::size_t axis, std::uint64_t count) {
  if (axis >= tensor.shape().size() || count == 0 || count > tensor.shape()[axis] || tensor.shape()[axis] % count != 0)
    malformed("{} has the shape {}, which is not made of {} equal parts", tensor.name, shape_text(tensor.shape()),
              count);
  limits::tensor_count.enforce(count);
  const std::uint64_t size = tensor.shape()[axis] / count;
  std::vector<Tensor> parts;
  for (std::uint64_t part = 0; part < count; ++part) parts.push_back(narrow(tensor, axis, part * size, size));
  return parts;
}

Tensor concatenate(std::span<const Tensor> tensors, std::size_t axis) {
  if (tensors.size() == 1) return tensors[0];
  Shape shape = tensors[0].shape();
  std::uint64_t length = 0;
  for (const Tensor& tensor : tensors) {
    if (axis < std::min(shape.size(), tensor.shape().size())) shape[axis] = tensor.shape()[axis];
    if (axis >= shape.size() || shape != tensor.shape())
      malformed("the parts of {} have the shapes {} and {}, which cannot be joined", tensors[0].name,
                shape_text(tensors[0].shape()), shape_text(tensor.shape()));
    length = checked_sum(length, shape[axis]);
  }
  shape[axis] = length;
  Tensor whole = make_tensor(tensors[0].name, tensors[0].dtype, shape);
  Shape origin(shape.size());
  for (const Tensor& tensor : tensors) {
    place(tensor, origin, whole);
    origin[axis] += tensor.shape()[axis];
  }
  return whole;
}

std::vector<Tensor> unstack(const Tensor& tensor) {
  require_plain(tensor);
  const auto rest_of = [](const Shape& shape) { return Shape(shape.begin() + 1, shape.end()); };
  if (tensor.shape().size() < 2 || tensor.element_count() == 0)
    malformed("{} has the shape {}, which is no stack", tensor.name, shape_text(tensor.shape()));
  limits::tensor_count.enforce(tensor.shape()[0]);
  std::vector<Tensor> members(tensor.shape()[0], make_tensor(tensor.name, tensor.dtype, rest_of(tensor.shape())));
  std::uint64_t piece_count = 0;
  for (const auto& [storage, offset, box] : blocks_of(tensor)) {
    limits::tensor_pieces.enforce(piece_count += box.extent[0]);
    for (std::uint64_t index = 0; index < box.extent[0]; ++index) {
      add_block({storage,
                 offset + index * box.strides[0] * unit_size(tensor.dtype),
                 {rest_of(box.origin), rest_of(box.extent), rest_of(box.strides)}},
                members[box.origin[0] + index]);
    }
  }
  return members;
}

Tensor reshape(Tensor tensor, const Shape& shape) {
  if (tensor.shape() == shape) return tensor;
  if (tensor.is_strided() || tensor.element_count() != product(shape))
    malformed("{} has the shape {}, and should have {}", tensor.name, shape_text(tensor.shape()), shape_text(shape));
  require_plain(tensor);
  tensor.form.edit().shape = shape;
  return tensor;
}

}  // namespace ckpt_doctor
