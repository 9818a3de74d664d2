#include "values/sample.hpp"

#include <algorithm>
#include <chrono>
#include <cmath>
#include <map>
#include <numeric>

#include "base/error.hpp"
#include "base/executor.hpp"
#include "base/text.hpp"
#include "values/block_scales.hpp"
#include "values/cast.hpp"
#include "values/spread.hpp"
#include "values/triage.hpp"

namespace ckpt_doctor {
namespace {

constexpr std::uint64_t sampled_bytes = 1024;
constexpr std::size_t most_sampled_tensors = 4096;
constexpr std::size_t most_sample_reads = 1024;
constexpr std::size_t usual_sample_reads = 48;  // each further one must be needed
constexpr std::uint64_t longest_sample_read = 32 << 10;
constexpr std::uint64_t farthest_inflation = 1 << 20;
constexpr std::uint64_t table_bands = 8;

// Consecutive bytes that hold only values of one tensor.
struct ValueRun {
  std::size_t choice = 0;  // the tensor's place among the chosen
  Need need = Need::spare;
  std::size_t turn = 0;  // orders those of one need
  DType dtype = DType::f32;
  const BlockEncoding* blocks = nullptr;
  std::uint64_t first_block = 0;  // where in the file it lies
  const Storage* storage = nullptr;
  std::uint64_t begin = 0;  // in the file, or in the storage if that is compressed
  std::uint64_t end = 0;
  bool has_nan = false;
  bool has_infinity = false;
};

struct SampleRead {
  std::span<ValueRun> runs;
  std::uint64_t begin = 0;
  std::uint64_t end = 0;
  std::pair<Need, std::size_t> rank;
};

bool may_be_non_finite(const Tensor& tensor) {
  const DTypeInfo& type = info(tensor.stored_dtype);
  if (tensor.byte_size() == 0) return false;
  return tensor.blocks() != nullptr ? !tensor.blocks()->scales.empty()
                                    : type.is_float && type.bits >= 8 && type.dtype != DType::c64;
}

// How many units at the start of a strided piece have no gap between them, in whatever order they belong.
std::uint64_t gapless_units(const Box& box) {
  std::multimap<std::uint64_t, std::uint64_t> extents;
  for (std::size_t axis = 0; axis < box.extent.size(); ++axis) extents.emplace(box.strides[axis], box.extent[axis]);
  std::uint64_t units = 1;
  for (const auto& [stride, extent] : extents) units *= stride == units ? extent : 1;
  return units;
}

// Adds a run from among the units `first` to `end` of a tensor.
void add_value_run(const Tensor& tensor, std::uint64_t first, std::uint64_t end, ValueRun run,
                   std::vector<ValueRun>& runs) {
  const auto holds_middle = [middle = std::midpoint(first, end)](const Piece& piece) {
    return piece.first <= middle && middle < piece.first + piece.count;
  };
  const auto piece = std::ranges::find_if(tensor.pieces(), holds_middle);
  if (first >= end || piece == tensor.pieces().end()) return;
  const std::uint64_t unit = unit_size(tensor.stored_dtype);
  const std::uint64_t low = piece->box ? 0 : std::max(first, piece->first) - piece->first;
  const std::uint64_t high = piece->box ? gapless_units(*piece->box) : std::min(end - piece->first, piece->count);
  run.dtype = tensor.stored_dtype;
  run.storage = piece->storage.get();
  run.blocks = tensor.blocks();
  run.first_block = run.storage->offset + tensor.offset_of(*piece);
  run.begin = (run.storage->deflated_size ? 0 : run.storage->offset) + tensor.offset_of(*piece) + low * unit;
  run.end = run.begin + (high - low) * unit;
  if (run.storage->deflated_size) {
    // All that comes before has to be inflated too.
    if (run.begin > (run.storage->file->is_metered() ? 0 : farthest_inflation)) return;
    run.end = std::min(run.end, run.begin + sampled_bytes);
  }
  runs.push_back(run);
}

void add_value_runs(const Tensor& tensor, bool is_table, ValueRun run, std::vector<ValueRun>& runs) {
  if (tensor.formula()) {
    for (const Tensor& input : tensor.formula()->inputs) add_value_runs(input, is_table, run, runs);
    return;
  }
  if (!may_be_non_finite(tensor)) return;
  const Shape grid = tensor.grid();
  const std::uint64_t count = product(grid);
  if (is_table && grid.size() == 2) {
    // The last row is apart, since added tokens are often all that is trained.
    const std::uint64_t rest = count - grid[1];
    const std::uint64_t band = rest / table_bands + 1;
    for (std::uint64_t first = 0; first < rest; first += band)
      add_value_run(tensor, first, std::min(first + band, rest), run, runs);
    return add_value_run(tensor, rest, count, run, runs);
  }
  const bool stacks_experts = tensor.shape().size() == 3 && (has(tensor.name, "expert") || has(tensor.name, "moe"));
  const bool has_room = stacks_experts && runs.size() + tensor.shape()[0] < 2 * most_sampled_tensors;
  const std::uint64_t part = count / (has_room ? tensor.shape()[0] : 1);
  for (std::uint64_t first = 0; first < count; first += part) {
    add_value_run(tensor, first, first + part, run, runs);
    run.need = Need::low;
    run.turn += most_sampled_tensors;  // after one part of every tensor
  }
}

// One read takes the end of a run, any short ones after it, and the start of the next. That halves their number.
std::vector<SampleRead> plan_sample_reads(std::vector<ValueRun>& runs) {
  const auto place_of = [](const ValueRun& run) {
    return std::pair(run.storage->file.get(), run.storage->deflated_size ? run.storage->offset + 1 : 0);
  };
  std::sort(runs.begin(), runs.end(), [&](const ValueRun& left, const ValueRun& right) {
    return std::tuple(place_of(left), left.begin, left.end, left.turn) <
           std::tuple(place_of(right), right.begin, right.end, right.turn);
  });
  std::vector<SampleRead> reads;
  for (ValueRun& run : runs) {
    const std::uint64_t size = run.end - run.begin;
    const std::uint64_t wanted = size <= longest_sample_read / 2 ? size : sampled_bytes;
    const std::pair rank(run.need, run.turn);
    if (reads.empty() || place_of(reads.back().runs[0]) != place_of(run) || run.begin < reads.back().begin ||
        run.begin + wanted > reads.back().begin + longest_sample_read) {
      reads.push_back({{&run, 1}, run.end - wanted, run.end, rank});
      continue;
    }
    SampleRead& read = reads.back();
    read = {
        {read.runs.data(), &run + 1}, read.begin, std::max(read.end, run.begin + wanted), std::min(read.rank, rank)};
  }
  return reads;
}

void keep_affordable_reads(std::vector<SampleRead>& reads) {
  std::stable_sort(reads.begin(), reads.end(),
                   [](const SampleRead& left, const SampleRead& right) { return left.rank < right.rank; });
  std::size_t kept = 0;
  for (const SampleRead& read : reads) {
    const Need least = read.runs[0].storage->file->is_metered() ? Need::essential : Need::low;
    if (kept >= (read.rank.first <= least ? most_sample_reads : usual_sample_reads)) break;
    ++kept;
  }
  reads.resize(kept);
}

void judge_sampled_values(ValueRun& run, std::uint64_t begin, std::vector<char> values) {
  if (run.blocks != nullptr) {
    run.has_nan = !blocks_with_bad_scales(*run.blocks, begin - run.first_block, values).empty();
    return;
  }
  const std::size_t unit = unit_size(run.dtype);
  values.resize(values.size() / unit * unit);
  if (run.storage->is_big_endian) std::reverse(values.begin(), values.end());  // their order does not matter
  if (!triage(run.dtype, values).has_non_finite) return;
  for (std::size_t at = 0; at < values.size(); at += unit) {
    const double value = decode_element(run.dtype, values.data() + at);
    run.has_nan |= std::isnan(value);
    run.has_infinity |= std::isinf(value);
  }
}

void read_sample(const SampleRead& read) {
  std::vector<char> bytes(read.end - read.begin);
  if (const Storage& storage = *read.runs[0].storage; storage.deflated_size) {
    storage.read(read.begin, bytes);
  } else {
    const ReadRequest request{read.begin, bytes};
    storage.file->read_values({&request, 1});
  }
  for (ValueRun& run : read.runs) {
    const std::uint64_t begin = std::max(run.begin, read.begin);
    judge_sampled_values(
        run, begin, {bytes.data() + (begin - read.begin), bytes.data() + (std::min(run.end, read.end) - read.begin)});
  }
}

// Cached files need no threads.
void read_samples(const std::vector<SampleRead>& reads) {
  const auto slow_after = std::chrono::steady_clock::now() + std::chrono::milliseconds(4);
  std::size_t done = 0;
  while (done < reads.size() && std::chrono::steady_clock::now() < slow_after) read_sample(reads[done++]);
  parallel_for(Work::waiting, reads.size() - done, [&](std::size_t i) { read_sample(reads[done + i]); });
}

}  // namespace

std::vector<Sample> sample_values(const std::vector<const Tensor*>& tensors,
                                  const std::function<bool(const Tensor&)>& is_table,
                                  const std::function<bool(const Tensor&)>& is_left_out) {
  const std::vector<SampleChoice> choices = spread_over_model(tensors, most_sampled_tensors, [&](const Tensor& tensor) {
    return !may_be_non_finite(tensor) || is_left_out(tensor);
  });
  std::vector<ValueRun> runs;
  for (std::size_t place = 0; place < choices.size(); ++place) {
    const Tensor& tensor = *choices[place].tensor;
    add_value_runs(tensor, is_table(tensor), {.choice = place, .need = choices[place].need, .turn = place}, runs);
  }
  std::vector<SampleRead> reads = plan_sample_reads(runs);
  keep_affordable_reads(reads);
  try {
    read_samples(reads);
  } catch (const OverBudget&) {
    // What was found until then still counts.
    if (std::ranges::none_of(runs, [](const ValueRun& run) { return run.has_nan; })) throw;
  }
  std::vector<Sample> samples(choices.size());
  for (const SampleRead& read : reads) {
    for (const ValueRun& run : read.runs) {
      Sample& sample = samples[run.choice];
      sample = {choices[run.choice].tensor, sample.has_nan || run.has_nan, sample.has_infinity || run.has_infinity};
    }
  }
  std::erase_if(samples, [](const Sample& sample) { return sample.tensor == nullptr; });
  return samples;
}

}  // namespace ckpt_doctor
