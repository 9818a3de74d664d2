#include "ranks/dcp/chunks.hpp"

#include "base/limits.hpp"
#include "base/wording.hpp"
#include "formats/torch/torch_tensor.hpp"
#include "model/views.hpp"
#include "values/replicas.hpp"

namespace ckpt_doctor {
namespace {

bool chunks_overlap(const Chunk& left, const Chunk& right) {
  for (std::size_t axis = 0; axis < left.origin.size(); ++axis) {
    const std::uint64_t end =
        std::min(left.origin[axis] + left.values.shape()[axis], right.origin[axis] + right.values.shape()[axis]);
    if (std::max(left.origin[axis], right.origin[axis]) >= end) return false;
  }
  return true;
}

// With no overlap and nothing out of bounds, the right number of elements means exact coverage.
void require_exact_coverage(const std::string& name, const Shape& shape, const std::vector<Chunk>& sorted) {
  std::uint64_t covered = 0;
  std::uint64_t comparisons = 0;
  for (auto chunk = sorted.begin(); chunk != sorted.end(); ++chunk) {
    covered += chunk->values.element_count();
    for (auto later = std::next(chunk); later != sorted.end(); ++later) {
      if (!shape.empty() && later->origin[0] >= chunk->origin[0] + chunk->values.shape()[0]) break;
      limits::chunk_pairs.enforce(++comparisons);
      if (chunks_overlap(*chunk, *later))
        malformed("two chunks of {} overlap, in {} and {}", name, file_of(chunk->values), file_of(later->values));
    }
  }
  if (covered != product(shape))
    malformed("the chunks of {} hold {} of its {}", name, with_commas(covered), count_of(product(shape), "value"));
}

}  // namespace

Tensor join_chunks(const std::string& name, const Shape& shape, DType dtype, std::vector<Chunk> chunks,
                   std::vector<Replica>& replicas) {
  checked_byte_size(shape, dtype);
  if (info(dtype).bits < 8) malformed("{} has a dtype narrower than a byte", name);
  std::erase_if(chunks, [](const Chunk& chunk) { return chunk.values.element_count() == 0; });
  for (const Chunk& chunk : chunks) {
    if (chunk.origin.size() != shape.size() || chunk.values.dtype != dtype || !is_plain_view(chunk.values))
      malformed("a chunk of {} does not fit its shape or dtype", name);
  }
  std::stable_sort(chunks.begin(), chunks.end(),
                   [](const Chunk& left, const Chunk& right) { return left.origin < right.origin; });
  const auto is_replica = [](const Chunk& left, const Chunk& right) {
    return left.origin == right.origin && left.values.shape() == right.values.shape();
  };
  for (std::size_t i = 1; i < chunks.size(); ++i) {
    if (is_replica(chunks[i - 1], chunks[i]) && !is_same_view(chunks[i - 1].values, chunks[i].values))
      replicas.emplace_back(chunks[i - 1].values, chunks[i].values).first.name = name;
  }
  chunks.erase(std::unique(chunks.begin(), chunks.end(), is_replica), chunks.end());

  Tensor tensor = make_tensor(Name(name), dtype, shape);
  tensor.form.edit().pieces.reserve(chunks.size());
  for (const Chunk& chunk : chunks) place(chunk.values, chunk.origin, tensor);
  require_exact_coverage(name, shape, chunks);
  return tensor;
}

}  // namespace ckpt_doctor
