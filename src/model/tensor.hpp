#pragma once

#include <boost/container/small_vector.hpp>
#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "base/shared.hpp"
#include "model/dtype.hpp"
#include "model/name.hpp"
#include "model/storage.hpp"

namespace ckpt_doctor {

// Most tensors have two axes, which then need no memory of their own.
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
  std::uint64_t start = 0;  // bytes after its tensor's base; see Tensor::offset_of
  std::uint64_t first = 0;
  std::uint64_t count = 0;
  std::shared_ptr<const Box> box;
};

struct Formula;

// What tensors can have in common. A safetensors entry, a pickled view, a ZeRO partition and an FSDP chunk differ only
// in their pieces, which cover the tensor exactly once.
struct TensorForm {
  Shape shape;
  boost::container::small_vector<Piece, 1> pieces{};
  std::shared_ptr<const Formula> formula{};       // in place of pieces
  std::shared_ptr<const BlockEncoding> blocks{};  // with it, the dtype is u8 and a unit is a byte
};

// A model may have half a million tensors, so this is a small row. Those of one dtype and shape in a safetensors file
// share their form, and differ only in name and base.
struct Tensor {
  Name name;
  DType dtype = DType::f32;
  DType stored_dtype = DType::f32;  // of the pieces; reading casts when it differs from `dtype`
  bool is_negated = false;          // torch keeps these two operations pending
  bool is_conjugated = false;
  Shared<TensorForm> form;
  std::uint64_t base = 0;

  [[nodiscard]] const Shape& shape() const { return form->shape; }
  [[nodiscard]] const auto& pieces() const { return form->pieces; }
  [[nodiscard]] const Formula* formula() const { return form->formula.get(); }
  [[nodiscard]] const BlockEncoding* blocks() const { return form->blocks.get(); }
  [[nodiscard]] std::string_view type_name() const { return form->blocks ? form->blocks->name : info(dtype).name; }

  // Where one of its pieces begins, in bytes into that piece's storage.
  [[nodiscard]] std::uint64_t offset_of(const Piece& piece) const { return base + piece.start; }
  // A copy of a piece for another tensor, whose base is 0.
  [[nodiscard]] Piece detached_piece(std::size_t place) const;

  [[nodiscard]] std::uint64_t element_count() const;
  [[nodiscard]] std::uint64_t byte_size() const;

  // The shape counted in units: float4 packs two elements of the last axis into each, and blocks as they say.
  [[nodiscard]] Shape grid() const;

  // Whether the values are one uncompressed range of a file, needing no change.
  [[nodiscard]] bool is_verbatim() const;
  [[nodiscard]] bool is_strided() const;  // some piece has a box
};

// Values that are computed from other tensors as they are read, a block at a time.
struct Formula {
  std::vector<Tensor> inputs;
  // Fills `into` with whole elements of the stored dtype, from byte `offset` on. Called from several threads.
  std::function<void(const std::vector<Tensor>& inputs, std::uint64_t offset, std::span<char> into)> compute;
};

// Calls `visit` for each piece that a tensor's values come from, through any formula.
void for_each_storage(const Tensor& tensor, const std::function<void(const StoragePtr&)>& visit);

// The tensors of a file. Copies share the rows until one of them is edited, so trying a fix copies only the rows of
// the files that it changes.
class TensorTable {
 public:
  TensorTable() = default;
  explicit TensorTable(std::vector<Tensor> rows) : rows_(std::move(rows)) {}

  operator const std::vector<Tensor>&() const { return *rows_; }  // NOLINT(google-explicit-constructor)
  [[nodiscard]] auto begin() const { return rows_->begin(); }
  [[nodiscard]] auto end() const { return rows_->end(); }
  [[nodiscard]] std::size_t size() const { return rows_->size(); }
  [[nodiscard]] bool empty() const { return rows_->empty(); }
  const Tensor& operator[](std::size_t place) const { return (*rows_)[place]; }

  // Valid until this is next copied.
  std::vector<Tensor>& edit() { return rows_.edit(); }

 private:
  Shared<std::vector<Tensor>> rows_;
};

// A tensor that is stored in its own dtype, and has no values yet.
Tensor make_tensor(Name name, DType dtype, Shape shape);

std::vector<const Tensor*> pointers_to(const std::vector<Tensor>& tensors);

// Of the dtypes that can be cast, that of most of the values.
DType main_dtype_of(const std::vector<const Tensor*>& tensors);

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
