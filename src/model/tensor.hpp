#pragma once

#include <boost/container/small_vector.hpp>
#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "model/dtype.hpp"
#include "model/storage.hpp"

namespace ckpt_doctor {

// A model may have half a million tensors. Most have two axes and one piece, which then need no memory of their own.
using Shape = boost::container::small_vector<std::uint64_t, 2>;

// Where a strided piece lies in its tensor's grid, and how its storage is laid out. All count units.
struct Box {
  Shape origin;
  Shape extent;
  Shape strides;
  bool operator==(const Box&) const = default;
};

// Part of a tensor's values. Without a box it is a run: `count` consecutive units of the flattened tensor, from
// `first`. With one, those two only bound the units that the box touches.
struct Piece {
  StoragePtr storage;
  std::uint64_t offset = 0;  // bytes into the storage
  std::uint64_t first = 0;
  std::uint64_t count = 0;
  std::shared_ptr<const Box> box;
};

inline std::span<const std::uint64_t> axes_of(const Shape& shape) { return {shape.data(), shape.size()}; }

struct Formula;

// A safetensors entry, a pickled view, a ZeRO partition and an FSDP chunk differ only in their pieces, which cover
// the tensor exactly once.
struct Tensor {
  std::string name;
  DType dtype = DType::f32;
  DType stored_dtype = DType::f32;  // of the pieces; reading casts when it differs from `dtype`
  bool is_negated = false;          // torch keeps these two operations pending
  bool is_conjugated = false;
  Shape shape;
  boost::container::small_vector<Piece, 1> pieces;
  std::shared_ptr<const Formula> formula;  // in place of pieces

  [[nodiscard]] std::uint64_t element_count() const;
  [[nodiscard]] std::uint64_t byte_size() const { return element_count() * info(dtype).bits / 8; }

  // The shape counted in units: float4 packs two elements of the last axis into each.
  [[nodiscard]] Shape grid() const;

  // Whether the values are one uncompressed range of a file, needing no change.
  [[nodiscard]] bool is_verbatim() const;
};

// Values that are computed from other tensors as they are read, a block at a time.
struct Formula {
  std::vector<Tensor> inputs;
  // Fills `into` with whole elements of the stored dtype, from byte `offset` on. Called from several threads.
  std::function<void(const std::vector<Tensor>& inputs, std::uint64_t offset, std::span<char> into)> compute;
};

// Calls `visit` for each piece that a tensor's values come from, through any formula.
void for_each_storage(const Tensor& tensor, const std::function<void(const StoragePtr&)>& visit);

std::vector<const Tensor*> pointers_to(const std::vector<Tensor>& tensors);

// The product of a shape that was checked when it was read.
std::uint64_t product(const Shape& shape);
Shape contiguous_strides(const Shape& shape);
std::string shape_text(const Shape& shape);  // "[4096, 128]"

// The units from a box's first element to just past its last.
std::uint64_t reach(const Shape& extent, const Shape& strides);

// The piece that fills `box` of `grid`; a run, when it is contiguous on both sides.
Piece make_piece(StoragePtr storage, std::uint64_t offset, Box box, const Shape& grid);

// Whether two tensors are the very same view of the same bytes.
bool is_same_view(const Tensor& left, const Tensor& right);

}  // namespace ckpt_doctor
