#pragma once

#include <cstdint>
#include <functional>
#include <span>
#include <string>
#include <vector>

#include "base/progress.hpp"
#include "model/tensor.hpp"

namespace ckpt_doctor {

// A share of the work on one item of a list: bytes `begin` to `end` of it.
struct Slice {
  std::size_t item = 0;
  std::uint64_t begin = 0;
  std::uint64_t end = 0;
};

inline constexpr std::uint64_t usual_slice_size = 16 << 20;

// Cuts items of these sizes into shares for threads, in order. The cuts do not depend on the number of threads.
std::vector<Slice> cut_into_slices(const std::vector<std::uint64_t>& sizes,
                                   std::uint64_t slice_size = usual_slice_size);
std::vector<Slice> cut_into_slices(const std::vector<const Tensor*>& tensors,
                                   std::uint64_t slice_size = usual_slice_size);

// Calls `work` with each slice's place in the list, on several threads, and shows progress under `label`.
void for_each_slice(const std::vector<Slice>& slices, const std::string& label,
                    const std::function<void(std::size_t)>& work);

// Reads a slice of a tensor and hands it over block by block, with each block's offset, until `take` returns false.
void for_each_block(const Tensor& tensor, const Slice& slice,
                    const std::function<bool(std::uint64_t, std::span<const char>)>& take);

// A buffer of the calling thread, apart from the one that for_each_block fills. It is valid until the next call.
std::span<char> spare_buffer(std::size_t size);

}  // namespace ckpt_doctor
