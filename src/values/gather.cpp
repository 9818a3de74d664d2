#include "values/gather.hpp"

#include <algorithm>
#include <cstring>
#include <vector>

namespace ckpt_doctor {
namespace {

constexpr std::uint64_t staging_size = 512 << 10;  // fits the second-level cache
constexpr std::uint64_t tolerable_gap = 2048;      // reading this much costs less than another system call

// One axis of a block to copy. Steps are in bytes.
struct Axis {
  std::uint64_t extent;
  std::uint64_t from_step;
  std::uint64_t to_step;
};

template <std::size_t Size>
void copy_along(const Axis& axis, const char* from, char* to) {
  const Axis own = axis;  // a copy cannot alias `to`, so it stays in registers
  for (std::uint64_t i = 0; i < own.extent; ++i) std::memcpy(to + i * own.to_step, from + i * own.from_step, Size);
}

// `axes` are in the destination's order, so writes are sequential and the strided reads hit the staged block.
void copy_in_memory(std::span<const Axis> axes, std::uint64_t unit, const char* from, char* to) {
  const Axis& axis = axes.front();
  if (axes.size() > 1) {
    for (std::uint64_t i = 0; i < axis.extent; ++i) {
      copy_in_memory(axes.subspan(1), unit, from + i * axis.from_step, to + i * axis.to_step);
    }
  } else if (axis.from_step == unit && axis.to_step == unit) {
    std::memcpy(to, from, axis.extent * unit);
  } else if (unit == 1) {
    copy_along<1>(axis, from, to);
  } else if (unit == 2) {
    copy_along<2>(axis, from, to);
  } else if (unit == 4) {
    copy_along<4>(axis, from, to);
  } else {
    copy_along<8>(axis, from, to);
  }
}

// Copies a strided block in tiles: each is read into a staging buffer with its wide gaps closed, then put in place.
class BlockCopier {
 public:
  BlockCopier(const Storage& storage, std::uint64_t unit) : storage_(storage), unit_(unit) {}

  void copy(const std::vector<Axis>& axes, std::uint64_t from, char* to) {
    std::vector<std::size_t> by_stride(axes.size());
    for (std::size_t i = 0; i < axes.size(); ++i) by_stride[i] = i;
    std::sort(by_stride.begin(), by_stride.end(),
              [&](auto left, auto right) { return axes[left].from_step < axes[right].from_step; });

    std::vector<Axis> staged = axes;
    std::vector<Axis> reads;  // the axes that take a read for each step, outermost last
    std::uint64_t run = unit_;
    std::uint64_t size = unit_;
    std::size_t outermost = 0;
    for (const std::size_t i : by_stride) {
      if (axes[i].extent == 1 || axes[i].from_step == 0) continue;
      outermost = i;
      if (reads.empty() && axes[i].from_step <= run + tolerable_gap) {
        size = run += (axes[i].extent - 1) * axes[i].from_step;
      } else {
        // An odd number of cache lines keeps the rows of a tile from evicting each other.
        staged[i].from_step = size < 256 ? size : ((size + 63) / 64 | 1U) * 64;
        reads.push_back({axes[i].extent, axes[i].from_step, staged[i].from_step});
        size = staged[i].from_step * axes[i].extent;
      }
      if (size > staging_size) size = staging_size + 1;  // enough to know, and cannot overflow
    }
    if (size > staging_size) return copy_halves(axes, outermost, from, to);
    staging_.resize(std::max<std::size_t>(staging_.size(), size));
    requests_.clear();
    request(reads, run, from, staging_.data());
    storage_.read(requests_);
    copy_in_memory(staged, unit_, staging_.data(), to);
  }

 private:
  void copy_halves(std::vector<Axis> axes, std::size_t cut, std::uint64_t from, char* to) {
    const Axis whole = axes[cut];
    const std::uint64_t half = whole.extent / 2;
    axes[cut].extent = half;
    copy(axes, from, to);
    axes[cut].extent = whole.extent - half;
    copy(axes, from + half * whole.from_step, to + half * whole.to_step);
  }

  void request(std::span<const Axis> reads, std::uint64_t run, std::uint64_t from, char* to) {
    if (reads.empty()) return requests_.push_back({from, {to, run}});
    const Axis& axis = reads.back();
    for (std::uint64_t i = 0; i < axis.extent; ++i) {
      request(reads.first(reads.size() - 1), run, from + i * axis.from_step, to + i * axis.to_step);
    }
  }

  const Storage& storage_;
  std::uint64_t unit_;
  std::vector<char> staging_;
  std::vector<ReadRequest> requests_;
};

}  // namespace

void gather_box(const Tensor& tensor, const Piece& piece, std::uint64_t first, std::span<char> into) {
  const Box& box = *piece.box;
  const Shape grid = tensor.grid();
  const std::uint64_t unit = unit_size(tensor.stored_dtype);
  const Shape grid_strides = contiguous_strides(grid);
  const std::uint64_t end = first + into.size() / unit;
  BlockCopier copier(*piece.storage, unit);
  // A flat range is a few boxes: the rest of a row, whole rows, whole planes, and down again.
  for (std::uint64_t at = first; at < end;) {
    std::size_t level = 0;
    while (at % grid_strides[level] != 0 || end - at < grid_strides[level]) ++level;
    const std::uint64_t steps =
        std::min((end - at) / grid_strides[level], grid[level] - at / grid_strides[level] % grid[level]);

    std::vector<Axis> axes;
    std::uint64_t from = tensor.offset_of(piece);
    std::uint64_t to = 0;
    for (std::size_t axis = 0; axis < grid.size(); ++axis) {
      const std::uint64_t start = at / grid_strides[axis] % grid[axis];
      const std::uint64_t stop = axis > level ? grid[axis] : start + (axis == level ? steps : 1);
      const std::uint64_t low = std::max(start, box.origin[axis]);
      const std::uint64_t high = std::min(stop, box.origin[axis] + box.extent[axis]);
      if (low >= high) break;
      axes.push_back({high - low, box.strides[axis] * unit, grid_strides[axis] * unit});
      from += (low - box.origin[axis]) * box.strides[axis] * unit;
      to += low * grid_strides[axis];
    }
    if (axes.size() == grid.size()) copier.copy(axes, from, into.data() + (to - first) * unit);
    at += steps * grid_strides[level];
  }
}

}  // namespace ckpt_doctor
