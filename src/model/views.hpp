#pragma once

#include <span>
#include <vector>

#include "model/tensor.hpp"

// Cuts and joins tensors by rearranging their pieces. No value is read, so this costs the same at any size. Each
// function throws FormatError where its tensors do not fit.
namespace ckpt_doctor {

// Whether a tensor's values are its stored ones, so that its pieces can become part of another tensor.
bool is_plain_view(const Tensor& tensor);

// Adds the pieces of `part` to `whole`, with its first element at `origin`.
void place(const Tensor& part, const Shape& origin, Tensor& whole);

// `count` indices of an axis, from `first` on, `step` apart.
Tensor narrow(const Tensor& tensor, std::size_t axis, std::uint64_t first, std::uint64_t count, std::uint64_t step = 1);

// An axis in `count` equal parts.
std::vector<Tensor> split_evenly(const Tensor& tensor, std::size_t axis, std::uint64_t count);

// The result has the name of the first.
Tensor concatenate(std::span<const Tensor> tensors, std::size_t axis);

// One tensor for each index of the first axis, without that axis.
std::vector<Tensor> unstack(const Tensor& tensor);

// The same values in the same order, for a tensor without strides.
Tensor reshape(Tensor tensor, const Shape& shape);

// Where a piece lies that fills one box of `shape`.
Box box_of(const Piece& piece, const Shape& shape);

}  // namespace ckpt_doctor
