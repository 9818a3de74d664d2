#include "ckpt_doctor/scan/chunks.hpp"

#include <nlohmann/json.hpp>
#include <set>

#include "ckpt_doctor/formats/json.hpp"
#include "ckpt_doctor/formats/torch_tensor.hpp"
#include "ckpt_doctor/io/limits.hpp"
#include "ckpt_doctor/scan/distributed.hpp"

namespace ckpt_doctor {
namespace {

constexpr const char* origins_key = "DCP_SHARDING_INFO";

bool chunks_overlap(const Chunk& left, const Chunk& right) {
  for (std::size_t axis = 0; axis < left.origin.size(); ++axis) {
    const std::uint64_t end =
        std::min(left.origin[axis] + left.values.shape[axis], right.origin[axis] + right.values.shape[axis]);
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
      if (!shape.empty() && later->origin[0] >= chunk->origin[0] + chunk->values.shape[0]) break;
      limits::chunk_pairs.enforce(++comparisons);
      if (chunks_overlap(*chunk, *later)) malformed("two chunks of {} overlap", name);
    }
  }
  if (covered != product(shape))
    malformed("the chunks of {} hold {} of its {}", name, with_commas(covered), count_of(product(shape), "value"));
}

}  // namespace

Tensor join_chunks(const std::string& name, const Shape& shape, DType dtype, std::vector<Chunk> chunks) {
  checked_byte_size(shape, dtype);
  if (info(dtype).bits < 8) malformed("{} has a dtype narrower than a byte", name);
  std::erase_if(chunks, [](const Chunk& chunk) { return chunk.values.element_count() == 0; });
  for (const Chunk& chunk : chunks) {
    bool fits = chunk.origin.size() == shape.size() && chunk.values.shape.size() == shape.size();
    for (std::size_t axis = 0; fits && axis < shape.size(); ++axis)
      fits = checked_sum(chunk.origin[axis], chunk.values.shape[axis]) <= shape[axis];
    if (!fits || chunk.values.dtype != dtype || !is_plain_view(chunk.values))
      malformed("a chunk of {} does not fit its shape or dtype", name);
  }
  std::stable_sort(chunks.begin(), chunks.end(),
                   [](const Chunk& left, const Chunk& right) { return left.origin < right.origin; });
  const auto is_replica = [](const Chunk& left, const Chunk& right) {
    return left.origin == right.origin && left.values.shape == right.values.shape;
  };
  chunks.erase(std::unique(chunks.begin(), chunks.end(), is_replica), chunks.end());
  require_exact_coverage(name, shape, chunks);

  Tensor tensor;
  tensor.name = name;
  tensor.shape = shape;
  tensor.dtype = tensor.stored_dtype = dtype;
  for (const Chunk& chunk : chunks) {
    const Piece& own = chunk.values.pieces.at(0);
    const Shape strides = own.box ? own.box->strides : contiguous_strides(chunk.values.shape);
    tensor.pieces.push_back(make_piece(own.storage, own.offset, {chunk.origin, chunk.values.shape, strides}, shape));
  }
  return tensor;
}

bool has_chunk_origins(const WeightFile& file) { return file.metadata && file.metadata->contains(origins_key); }

std::map<std::string, Chunk> chunks_of(const WeightFile& file) {
  if (!file.is_intact()) malformed("{} {}", file.name, file.defects[0].message);
  JsonFile origins;
  origins.text = Bytes(has_chunk_origins(file) ? file.metadata->at(origins_key) : "");
  limits::config_size.enforce(origins.text.view().size());
  json::parse(origins);
  if (!origins.value || !origins.value->is_object()) malformed("{} does not say where its chunks lie", file.name);
  std::map<std::string, Chunk> chunks;
  for (const Tensor& tensor : file.tensors) {
    Chunk chunk{{}, tensor};
    const auto entry = origins.value->find(tensor.name);
    for (std::size_t axis = 0; axis < tensor.shape.size(); ++axis) {
      const auto offset = entry != origins.value->end()
                              ? json::find_unsigned(*entry, fmt::format("/saved_offsets/{}", axis))
                              : std::nullopt;
      if (!offset) malformed("{} does not say where its chunk of {} lies", file.name, tensor.name);
      chunk.origin.push_back(*offset);
    }
    chunks[tensor.name] = std::move(chunk);
  }
  return chunks;
}

void refuse_flat_parameters(Distribution& distribution) {
  distribution.refusal = "it holds FSDP1 flat parameters, which have lost the original names and shapes";
  distribution.advice =
      "load it into the same FSDP model on the same number of ranks, then save with StateDictType.FULL_STATE_DICT or "
      "SHARDED_STATE_DICT";
}

Assembly assemble_rank_safetensors(const std::vector<WeightFile>& files) {
  Assembly assembly;
  Distribution& distribution = assembly.distribution;
  distribution.kind = "PyTorch distributed";
  distribution.are_shapes_inferred = true;
  std::set<std::uint64_t> ranks;
  for (const WeightFile& file : files) ranks.insert(parse_number(split(file.name, '-').at(1)).value_or(0));
  distribution.rank_count = std::min(*ranks.rbegin(), limits::shard_count.most);
  const auto defect = defect_while([&] {
    std::map<std::string, std::vector<Chunk>> by_tensor;
    for (const WeightFile& file : files) {
      for (auto& [name, chunk] : chunks_of(file)) by_tensor[name].push_back(std::move(chunk));
    }
    for (auto& [name, chunks] : by_tensor) {
      Shape shape = chunks[0].values.shape;
      for (const Chunk& chunk : chunks) {
        for (std::size_t axis = 0; axis < std::min(shape.size(), chunk.origin.size()); ++axis) {
          shape[axis] = std::max(shape[axis], checked_sum(chunk.origin[axis], chunk.values.shape[axis]));
        }
      }
      const DType dtype = chunks[0].values.dtype;
      assembly.tensors.push_back(join_chunks(name, shape, dtype, std::move(chunks)));
    }
  });
  for (std::uint64_t rank = 1; rank <= distribution.rank_count; ++rank) {
    if (!ranks.contains(rank)) distribution.missing_files.push_back(fmt::format("shard-{:05}-*.safetensors", rank));
  }
  if (defect && distribution.missing_files.empty()) {
    distribution.refusal = defect->message;
    distribution.advice = "check that every rank's file is here, and from one save";
  }
  return assembly;
}

}  // namespace ckpt_doctor
