#include "values/blocks.hpp"

#include "base/executor.hpp"
#include "base/limits.hpp"
#include "base/text.hpp"
#include "values/reader.hpp"

namespace ckpt_doctor {
namespace {

std::span<char> at_least(std::vector<char>& buffer, std::size_t size) {
  if (buffer.size() < size) buffer = std::vector<char>(size);
  return {buffer.data(), size};
}

}  // namespace

std::vector<Slice> cut_into_slices(const std::vector<std::uint64_t>& sizes, std::uint64_t slice_size) {
  std::vector<Slice> slices;
  for (std::size_t item = 0; item < sizes.size(); ++item) {
    for (std::uint64_t begin = 0; begin < sizes[item]; begin += slice_size) {
      slices.push_back({item, begin, std::min(sizes[item], begin + slice_size)});
    }
  }
  return slices;
}

std::vector<Slice> cut_into_slices(const std::vector<const Tensor*>& tensors, std::uint64_t slice_size) {
  return cut_into_slices(transformed(tensors, &Tensor::byte_size), slice_size);
}

void for_each_slice(const std::vector<Slice>& slices, const std::string& label,
                    const std::function<void(std::size_t)>& work) {
  std::uint64_t total = 0;
  for (const Slice& slice : slices) total += slice.end - slice.begin;
  Progress progress(label, total);
  const auto run = [&](std::size_t place) {
    work(place);
    progress.advance(slices[place].end - slices[place].begin);
  };
  if (total > limits::mebibyte) return parallel_for(Work::computing, slices.size(), run);
  for (std::size_t place = 0; place < slices.size(); ++place) run(place);  // not worth starting threads
}

void for_each_block(const Tensor& tensor, const Slice& slice,
                    const std::function<bool(std::uint64_t, std::span<const char>)>& take) {
  thread_local std::vector<char> buffer;
  const std::uint64_t step = reading_step(tensor);
  for (std::uint64_t offset = slice.begin; offset < slice.end; offset += step) {
    const std::span<char> block = at_least(buffer, std::min(step, slice.end - offset));
    read_values(tensor, offset, block);
    if (!take(offset, block)) return;
  }
}

std::span<char> spare_buffer(std::size_t size) {
  thread_local std::vector<char> buffer;
  return at_least(buffer, size);
}

}  // namespace ckpt_doctor
