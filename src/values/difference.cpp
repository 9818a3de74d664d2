#include "values/difference.hpp"

#include <cmath>
#include <cstring>
#include <limits>

#include "base/text.hpp"
#include "values/blocks.hpp"
#include "values/cast.hpp"
#include "values/reader.hpp"

namespace ckpt_doctor {
namespace {

constexpr double infinity = std::numeric_limits<double>::infinity();

void add_block(const TensorPair& pair, std::uint64_t offset, std::span<const char> block, Difference& difference) {
  const auto& [left, right] = pair;
  const std::span<char> other = spare_buffer(block.size() / unit_size(left->dtype) * unit_size(right->dtype));
  read_values(*right, offset / unit_size(left->dtype) * unit_size(right->dtype), other);
  const bool is_same_dtype = left->dtype == right->dtype;
  if (is_same_dtype && std::memcmp(block.data(), other.data(), block.size()) == 0) return;

  const DType left_part = real_part_of(left->dtype);
  const DType right_part = real_part_of(right->dtype);
  const std::size_t left_step = unit_size(left_part);
  const std::size_t right_step = unit_size(right_part);
  for (std::size_t i = 0; i < block.size() / left_step; ++i) {
    const char* one = block.data() + i * left_step;
    const char* two = other.data() + i * right_step;
    if (is_same_dtype && std::memcmp(one, two, left_step) == 0) continue;
    const double first = decode_element(left_part, one);
    const double second = decode_element(right_part, two);
    const bool is_same_number = first == second || (std::isnan(first) && std::isnan(second));
    if (is_same_number && !is_same_dtype) continue;
    ++difference.count;
    const double gap = is_same_number ? 0 : std::abs(first - second);
    difference.largest = std::max(difference.largest, std::isnan(gap) ? infinity : gap);
  }
}

}  // namespace

bool can_measure(const Tensor& left, const Tensor& right) {
  const auto is_real = [](const Tensor& tensor) { return info(tensor.dtype).bits >= 8 && tensor.dtype != DType::c64; };
  if (left.blocks() != nullptr || right.blocks() != nullptr)
    return left.shape() == right.shape() && left.type_name() == right.type_name();
  return left.shape() == right.shape() && (left.dtype == right.dtype || (is_real(left) && is_real(right)));
}

std::vector<Difference> measure_differences(const std::vector<TensorPair>& pairs) {
  const std::vector<Slice> slices = cut_into_slices(transformed(pairs, &TensorPair::first));
  std::vector<Difference> parts(slices.size());
  for_each_slice(slices, "comparing", [&](std::size_t place) {
    const TensorPair& pair = pairs[slices[place].item];
    for_each_block(*pair.first, slices[place], [&](std::uint64_t offset, std::span<const char> block) {
      add_block(pair, offset, block, parts[place]);
      return true;
    });
  });
  std::vector<Difference> differences(pairs.size());
  for (std::size_t place = 0; place < slices.size(); ++place) {
    Difference& whole = differences[slices[place].item];
    whole.count += parts[place].count;
    whole.largest = std::max(whole.largest, parts[place].largest);
  }
  return differences;
}

}  // namespace ckpt_doctor
