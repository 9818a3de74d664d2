#include "values/compare.hpp"

#include <atomic>
#include <cmath>
#include <cstring>
#include <map>
#include <set>

#include "base/executor.hpp"
#include "base/limits.hpp"
#include "base/text.hpp"
#include "ckpt_doctor/error.hpp"
#include "model/names.hpp"
#include "values/blocks.hpp"
#include "values/cast.hpp"
#include "values/reader.hpp"

namespace ckpt_doctor {
namespace {

constexpr std::uint64_t sample_size = 4096;
constexpr std::uint64_t sample_count = 4;

bool is_comparable(const Tensor& left, const Tensor& right) {
  return left.shape() == right.shape() &&
         (left.dtype == right.dtype || (is_plain_float(left.dtype) && is_plain_float(right.dtype)));
}

// Whether both are one view, or the same range of files that are known to be equal.
bool is_known_equal(const Tensor& left, const Tensor& right) {
  if (is_same_view(left, right)) return true;
  if (!left.is_verbatim() || !right.is_verbatim() || left.dtype != right.dtype || left.shape() != right.shape())
    return false;
  const auto place_of = [](const Tensor& tensor) {
    const Piece& piece = tensor.pieces()[0];
    return std::pair(piece.storage->file->content_hash(), piece.storage->offset + tensor.offset_of(piece));
  };
  return !place_of(left).first.empty() && place_of(left) == place_of(right);
}

bool is_metered(const Tensor& tensor) {
  return std::ranges::any_of(tensor.pieces(),
                             [](const Piece& piece) { return piece.storage && piece.storage->file->is_metered(); });
}

bool costs_downloads(const TensorPair& pair) {
  const auto& [left, right] = pair;
  return (is_metered(*left) || is_metered(*right)) && is_comparable(*left, *right) && !is_known_equal(*left, *right);
}

// Fetches all that a comparison in full will read, in few requests. Throws OverBudget before it begins, if it must.
void fetch_in_full(const std::vector<TensorPair>& pairs) {
  std::vector<const Tensor*> tensors;
  std::uint64_t total = 0;
  for (const TensorPair& pair : pairs) {
    for (const Tensor* tensor : {pair.first, pair.second}) {
      if (!is_metered(*tensor) || !costs_downloads(pair)) continue;
      if ((total += tensor->byte_size()) > limits::hub_value_bytes.most / 2) throw OverBudget();
      if (tensor->is_verbatim()) tensors.push_back(tensor);
    }
  }
  std::vector<char> unused(total);
  std::map<const File*, std::vector<ReadRequest>> requests;
  for (const Tensor* tensor : tensors) {
    const Piece& piece = tensor->pieces()[0];
    requests[piece.storage->file.get()].push_back(
        {piece.storage->offset + tensor->offset_of(piece), std::span(unused).first(tensor->byte_size())});
  }
  for (const auto& [file, ranges] : requests) file->read_values(ranges);
}

// The largest relative error of rounding to a dtype.
double rounding_error(DType dtype) {
  if (dtype == DType::bf16) return 0x1p-8;
  return dtype == DType::f16 ? 0x1p-11 : 0x1p-24;
}

// Compares a block of `left` with the same elements of `right`.
bool block_differs(const Tensor& left, const Tensor& right, std::uint64_t offset, std::span<const char> block) {
  const std::uint64_t left_unit = unit_size(left.dtype);
  const std::uint64_t right_unit = unit_size(right.dtype);
  const std::span<char> other = spare_buffer(block.size() / left_unit * right_unit);
  read_values(right, offset / left_unit * right_unit, other);
  if (left.dtype == right.dtype) return std::memcmp(block.data(), other.data(), block.size()) != 0;

  const double tolerance = rounding_error(left.dtype) + rounding_error(right.dtype);
  constexpr double subnormal_step = 0x1p-24;  // of float16
  for (std::size_t i = 0; i < block.size() / left_unit; ++i) {
    const double one = decode_element(left.dtype, block.data() + i * left_unit);
    const double two = decode_element(right.dtype, other.data() + i * right_unit);
    if (std::isnan(one) != std::isnan(two) || ((std::isinf(one) || std::isinf(two)) && one != two)) return true;
    if (std::abs(one - two) > tolerance * std::max(std::abs(one), std::abs(two)) + subnormal_step) return true;
  }
  return false;
}

bool slice_differs(const Tensor& left, const Tensor& right, const Slice& slice) {
  bool differs = false;
  for_each_block(left, slice, [&](std::uint64_t offset, std::span<const char> block) {
    differs = block_differs(left, right, offset, block);
    return !differs;
  });
  return differs;
}

// Marks the elements of `to` that are those of `from` after a cast, or two.
void mark_casts(const std::vector<float>& from, const std::vector<float>& to, std::vector<char>& is_explained) {
  std::vector<char> narrow(2 * from.size());
  for (const auto& [one, other] : {std::pair(DType::bf16, DType::f16), std::pair(DType::f16, DType::bf16)}) {
    std::vector<float> values = from;
    for (const DType dtype : {one, other}) {
      cast_floats(DType::f32, bytes_of(values), dtype, narrow);
      cast_floats(dtype, narrow, DType::f32, bytes_of(values));
      for (std::size_t i = 0; i < to.size(); ++i)
        is_explained[i] = static_cast<char>(is_explained[i] != 0 || values[i] == to[i]);
      if (!contains(is_explained, 0)) return;
    }
  }
}

bool is_slice_a_cast(const Tensor& left, const Tensor& right, const Slice& slice) {
  if (is_known_equal(left, right)) return true;
  if (left.dtype == right.dtype && !slice_differs(left, right, slice)) return true;
  // Beside a narrower type, float64 is rounded as torch does it: to float32 first.
  if (!can_cast(left.stored_dtype) && !can_cast(right.stored_dtype)) return false;
  constexpr std::uint64_t step = 32 << 10;
  const std::uint64_t end = slice.end / unit_size(left.dtype);
  for (std::uint64_t first = slice.begin / unit_size(left.dtype); first < end; first += step) {
    std::vector<float> one(std::min(step, end - first));
    std::vector<float> other(one.size());
    read_floats(left, first, one);
    read_floats(right, first, other);
    std::vector<char> is_explained(one.size());
    for (std::size_t i = 0; i < one.size(); ++i)
      is_explained[i] = static_cast<char>(one[i] == other[i] || (std::isnan(one[i]) && std::isnan(other[i])));
    if (contains(is_explained, 0)) mark_casts(one, other, is_explained);
    if (contains(is_explained, 0)) mark_casts(other, one, is_explained);
    if (contains(is_explained, 0)) return false;
  }
  return true;
}

std::vector<bool> compare_in_full(const std::vector<TensorPair>& pairs, bool dtypes_must_match) {
  fetch_in_full(pairs);
  std::vector<std::atomic<bool>> differs(pairs.size());
  std::vector<std::uint64_t> sizes;
  for (const auto& [left, right] : pairs) {
    const bool is_unlike = (dtypes_must_match && left->dtype != right->dtype) || samples_differ(*left, *right);
    differs[sizes.size()] = is_unlike;
    const bool is_settled =
        is_unlike || is_known_equal(*left, *right) || left->byte_size() <= sample_count * sample_size;
    sizes.push_back(is_settled ? 0 : left->byte_size());
  }
  const std::vector<Slice> slices = cut_into_slices(sizes);
  for_each_slice(slices, "comparing", [&](std::size_t place) {
    const std::size_t item = slices[place].item;
    if (!differs[item] && slice_differs(*pairs[item].first, *pairs[item].second, slices[place])) differs[item] = true;
  });
  return {differs.begin(), differs.end()};
}

}  // namespace

bool samples_differ(const Tensor& left, const Tensor& right) {
  if (!is_comparable(left, right)) return true;
  if (is_known_equal(left, right)) return false;
  const std::uint64_t size = left.byte_size();
  if (size <= sample_count * sample_size) return slice_differs(left, right, {0, 0, size});
  // The last sample ends with the tensor, because that is where the rows of added tokens are.
  const std::uint64_t unit = unit_size(left.dtype);
  for (std::uint64_t sample = 0; sample < sample_count; ++sample) {
    const std::uint64_t begin = (size - sample_size) / unit * sample / (sample_count - 1) * unit;
    if (slice_differs(left, right, {0, begin, begin + sample_size})) return true;
  }
  return false;
}

std::vector<TensorPair> affordable_samples(std::vector<TensorPair> pairs) {
  constexpr std::size_t most_pairs = 24;
  // A fine-tune may change only one kind of tensor, so the kinds take turns.
  std::map<std::string, std::vector<const Tensor*>> kinds;
  for (const TensorPair& pair : pairs) {
    if (costs_downloads(pair)) kinds[without_numbers(pair.first->name)].push_back(pair.first);
  }
  std::set<const Tensor*> chosen;
  for (std::size_t round = 0; round < most_pairs; ++round) {
    for (auto& [kind, tensors] : kinds) {
      if (tensors.empty() || chosen.size() == most_pairs) continue;
      constexpr std::size_t scatter = 7919;
      const auto one = tensors.begin() + static_cast<std::ptrdiff_t>(chosen.size() * scatter % tensors.size());
      chosen.insert(*one);
      tensors.erase(one);
    }
  }
  std::erase_if(pairs, [&](const TensorPair& pair) { return costs_downloads(pair) && !chosen.contains(pair.first); });
  parallel_for(Work::waiting, chosen.empty() ? 0 : pairs.size(), [&](std::size_t i) {
    if (costs_downloads(pairs[i])) samples_differ(*pairs[i].first, *pairs[i].second);
  });
  return pairs;
}

bool any_samples_differ(std::vector<TensorPair> pairs) {
  return std::ranges::any_of(affordable_samples(std::move(pairs)),
                             [](const TensorPair& pair) { return samples_differ(*pair.first, *pair.second); });
}

bool holds_only_zeros(const Tensor& tensor) {
  bool is_zero = true;
  for_each_block(tensor, {0, 0, tensor.byte_size()}, [&](std::uint64_t /*offset*/, std::span<const char> block) {
    for (std::size_t at = 0; is_zero && at < block.size(); at += unit_size(tensor.dtype))
      is_zero = decode_element(tensor.dtype, block.data() + at) == 0;
    return is_zero;
  });
  return is_zero;
}

bool are_equal_but_for_rounding(const std::vector<TensorPair>& pairs) {
  for (const auto& [left, right] : affordable_samples(pairs)) {
    if (!is_comparable(*left, *right) ||
        !is_slice_a_cast(*left, *right, {0, 0, std::min(sample_size, left->byte_size())}))
      return false;
  }
  fetch_in_full(pairs);
  std::atomic<bool> is_equal{true};
  const std::vector<Slice> slices = cut_into_slices(transformed(pairs, &TensorPair::first));
  for_each_slice(slices, "comparing", [&](std::size_t place) {
    const auto& [left, right] = pairs[slices[place].item];
    if (is_equal && !is_slice_a_cast(*left, *right, slices[place])) is_equal = false;
  });
  return is_equal;
}

std::vector<bool> values_differ(const std::vector<TensorPair>& pairs) { return compare_in_full(pairs, false); }
std::vector<bool> bytes_differ(const std::vector<TensorPair>& pairs) { return compare_in_full(pairs, true); }

}  // namespace ckpt_doctor
