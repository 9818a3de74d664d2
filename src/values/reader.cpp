#include "values/reader.hpp"

#include <algorithm>
#include <memory>
#include <vector>

#include "base/error.hpp"
#include "values/cast.hpp"
#include "values/gather.hpp"

namespace ckpt_doctor {
namespace {

constexpr std::uint64_t cached_step = 256 << 10;
constexpr std::uint64_t computed_step = 1 << 20;  // a formula may compute whole rows to give a part of one
constexpr std::uint64_t strided_step = 4 << 20;

void swap_byte_order(DType dtype, std::span<char> values) {
  const std::size_t size = unit_size(real_part_of(dtype));
  for (char* value = values.data(); value != values.data() + values.size(); value += size)
    std::reverse(value, value + size);
}

void negate_integer(std::span<char> bytes) {
  unsigned carry = 1;
  for (char& byte : bytes) {
    carry += static_cast<unsigned char>(~byte);
    byte = static_cast<char>(carry);
    carry >>= 8U;
  }
}

void apply_pending_operations(const Tensor& tensor, std::span<char> values) {
  const std::size_t size = unit_size(real_part_of(tensor.stored_dtype));
  for (std::size_t i = 0; i < values.size() / size; ++i) {
    const bool is_conjugated_part = tensor.is_conjugated && i % 2 == 1;
    if (tensor.is_negated == is_conjugated_part) continue;
    const std::span<char> value = values.subspan(i * size, size);
    if (info(tensor.stored_dtype).is_float) {
      value.back() = static_cast<char>(static_cast<unsigned char>(value.back()) ^ 0x80U);
    } else {
      negate_integer(value);
    }
  }
}

void read_stored(const Tensor& tensor, std::uint64_t first, std::span<char> into) {
  const std::uint64_t unit = unit_size(tensor.stored_dtype);
  if (tensor.formula()) return tensor.formula()->compute(tensor.formula()->inputs, first * unit, into);
  const std::uint64_t end = first + into.size() / unit;
  for (const Piece& piece : tensor.pieces()) {
    const std::uint64_t low = std::max(first, piece.first);
    const std::uint64_t high = std::min(end, piece.first + piece.count);
    if (low >= high) continue;
    const std::span<char> part = into.subspan((low - first) * unit, (high - low) * unit);
    if (piece.box) {
      gather_box(tensor, piece, low, part);
    } else {
      piece.storage->read(tensor.offset_of(piece) + (low - piece.first) * unit, part);
    }
  }
  // The scan gives all pieces of a tensor one byte order.
  if (tensor.pieces().at(0).storage->is_big_endian) swap_byte_order(tensor.stored_dtype, into);
  if (tensor.is_negated || tensor.is_conjugated) apply_pending_operations(tensor, into);
}

}  // namespace

void read_values(const Tensor& tensor, std::uint64_t offset, std::span<char> into) {
  if (into.empty()) return;
  const std::uint64_t unit = unit_size(tensor.dtype);
  if (tensor.dtype == tensor.stored_dtype) return read_stored(tensor, offset / unit, into);

  thread_local std::vector<char> buffer(cached_step);
  const std::uint64_t stored_unit = unit_size(tensor.stored_dtype);
  const std::uint64_t count = into.size() / unit;
  for (std::uint64_t done = 0; done < count;) {
    const std::uint64_t step = std::min(count - done, buffer.size() / stored_unit);
    const std::span<char> stored(buffer.data(), step * stored_unit);
    read_stored(tensor, offset / unit + done, stored);
    if (!cast_floats(tensor.stored_dtype, stored, tensor.dtype, into.subspan(done * unit, step * unit)))
      refuse_overflow(tensor, tensor.dtype);
    done += step;
  }
}

void read_floats(const Tensor& tensor, std::uint64_t first, std::span<float> into) {
  if (into.empty()) return;
  if (tensor.stored_dtype == DType::f32) return read_stored(tensor, first, bytes_of(into));
  // Not a buffer of the thread, because a formula may be on either side of this call.
  const std::size_t size = into.size() * unit_size(tensor.stored_dtype);
  const auto stored = std::make_unique_for_overwrite<char[]>(size);
  read_stored(tensor, first, {stored.get(), size});
  if (can_cast(tensor.stored_dtype)) {
    cast_floats(tensor.stored_dtype, {stored.get(), size}, DType::f32, bytes_of(into));
    return;
  }
  for (std::size_t i = 0; i < into.size(); ++i)
    into[i] = static_cast<float>(decode_element(tensor.stored_dtype, &stored[i * unit_size(tensor.stored_dtype)]));
}

void refuse_overflow(const Tensor& tensor, DType too_narrow, bool is_updated) {
  std::string path;
  for_each_storage(tensor, [&](const StoragePtr& storage) {
    if (path.empty()) path = storage->file->path();
  });
  throw DataFault(DataFault::Kind::overflow, path,
                  fmt::format("holds a value of {} that {} too large for {}", tensor.name,
                              is_updated ? "the adapter makes" : "is", info(too_narrow).torch_name));
}

std::uint64_t reading_step(const Tensor& tensor) {
  if (tensor.formula()) return computed_step;
  return tensor.is_strided() ? strided_step : cached_step;
}

}  // namespace ckpt_doctor
