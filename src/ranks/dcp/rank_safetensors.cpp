#include "ranks/dcp/rank_safetensors.hpp"

#include <nlohmann/json.hpp>
#include <set>

#include "base/limits.hpp"
#include "formats/json/json.hpp"
#include "ranks/layouts.hpp"

namespace ckpt_doctor {
namespace {

constexpr const char* origins_key = "DCP_SHARDING_INFO";

}  // namespace

bool has_chunk_origins(const WeightFile& file) { return file.metadata && file.metadata->contains(origins_key); }

std::map<std::string, Chunk> chunks_of(const WeightFile& file) {
  if (!file.is_intact()) malformed("{} {}", file.name, file.defects[0].message);
  const std::string text = has_chunk_origins(file) ? file.metadata->at(origins_key) : "";
  limits::config_size.enforce(text.size());
  const JsonFile origins = json::parsed(text);
  if (!origins.value || !origins.value->is_object()) malformed("{} does not say where its chunks lie", file.name);
  std::map<std::string, Chunk> chunks;
  for (const Tensor& tensor : file.tensors) {
    Chunk chunk{{}, tensor};
    const auto entry = origins.value->find(tensor.name);
    for (std::size_t axis = 0; axis < tensor.shape().size(); ++axis) {
      const auto offset = entry != origins.value->end()
                              ? json::find_unsigned(*entry, fmt::format("/saved_offsets/{}", axis))
                              : std::nullopt;
      if (!offset) malformed("{} does not say where its chunk of {} lies", file.name, tensor.name);
      chunk.origin.push_back(*offset);
    }
    chunks[tensor.name.str()] = std::move(chunk);
  }
  return chunks;
}

Assembly assemble_rank_safetensors(const std::vector<WeightFile>& files) {
  Assembly assembly;
  Distribution& distribution = assembly.distribution;
  distribution.kind = "PyTorch distributed";
  distribution.are_shapes_inferred = true;
  std::set<std::uint64_t> ranks;
  for (const WeightFile& file : files) ranks.insert(parse_number(split(file.name, '-').at(1)).value_or(0));
  const auto defect = defect_while([&] {
    limits::rank_count.enforce(*ranks.rbegin());
    distribution.rank_count = *ranks.rbegin();
    std::map<std::string, std::vector<Chunk>> by_tensor;
    for (const WeightFile& file : files) {
      for (auto& [name, chunk] : chunks_of(file)) by_tensor[name].push_back(std::move(chunk));
    }
    for (auto& [name, chunks] : by_tensor) {
      Shape shape = chunks[0].values.shape();
      for (const Chunk& chunk : chunks) {
        for (std::size_t axis = 0; axis < std::min(shape.size(), chunk.origin.size()); ++axis) {
          shape[axis] = std::max(shape[axis], checked_sum(chunk.origin[axis], chunk.values.shape()[axis]));
        }
      }
      const DType dtype = chunks[0].values.dtype;
      assembly.tensors.push_back(join_chunks(name, shape, dtype, std::move(chunks), distribution.replicas));
    }
  });
  for (std::uint64_t rank = 1; rank <= distribution.rank_count; ++rank) {
    if (!ranks.contains(rank)) distribution.missing_files.push_back(fmt::format("shard-{:05}-*.safetensors", rank));
  }
  if (defect && distribution.missing_files.empty())
    assembly.refuse(defect->message, "check that every rank's file is here, and from one save");
  return assembly;
}

}  // namespace ckpt_doctor
