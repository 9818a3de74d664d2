#include "model/names.hpp"
#include "model/views.hpp"
#include "ranks/dcp/chunks.hpp"
#include "ranks/tensor_parallel.hpp"
#include "ranks/zero/group.hpp"

namespace ckpt_doctor::zero {
namespace {

// A tie is recorded under one of its names.
const MappedTensor* entry_of(const ModelFile& model, std::string_view name) {
  Strings names{std::string(name)};
  for (const auto& [alias, owner] : model.owners) {
    if (alias == name || owner == name) names.push_back(alias == name ? owner : alias);
  }
  for (const std::string& one : names) {
    if (const auto found = model.tensor_map.find(one); found != model.tensor_map.end()) return &found->second;
  }
  return nullptr;
}

// Under stage 3, only the first rank records the ties.
void add_ties(const ModelFile& model, std::vector<Tensor>& tensors) {
  const TensorLookup stored(pointers_to(tensors));
  std::vector<Tensor> tied;
  for (const auto& [alias, owner] : model.owners) {
    if (stored.contains(alias) == stored.contains(owner)) continue;
    const bool has_owner = stored.contains(owner);
    tied.emplace_back(*stored.find(has_owner ? owner : alias)).name = has_owner ? alias : owner;
  }
  std::ranges::move(tied, std::back_inserter(tensors));
}

Tensor join_by_map(const Tensor& first, const MappedTensor& entry, const std::vector<TensorLookup>& ranks,
                   std::vector<Replica>& replicas) {
  if (!entry.is_usable) malformed("it records a layout of {} that ckpt-doctor does not know", first.name);
  std::vector<Chunk> chunks;
  for (const MappedBox& box : entry.boxes) {
    const Tensor* held = box.rank < ranks.size() ? ranks[box.rank].find(first.name) : nullptr;
    if (held == nullptr) malformed("tensor-parallel rank {} lacks {}", box.rank, first.name);
    Tensor part = *held;
    for (std::size_t axis = 0; axis < box.extent.size(); ++axis)
      part = narrow(part, axis, box.in_rank[axis], box.extent[axis]);
    chunks.push_back({box.in_whole, std::move(part)});
  }
  return join_chunks(first.name.str(), entry.shape, first.dtype, std::move(chunks), replicas);
}

}  // namespace

void join_autotp(std::vector<RankGroup>& groups) {
  const ModelFile& model = groups[0].model;
  std::vector<std::vector<Tensor>> held;
  std::vector<TensorLookup> ranks;
  held.reserve(groups.size());
  for (RankGroup& group : groups) {
    if (group.model.step && model.step && group.model.step != model.step)
      malformed("{} is from step {}, and {} from step {}", group.model.file.name, *group.model.step, model.file.name,
                *model.step);
    add_ties(model, held.emplace_back(std::exchange(group.assembly.tensors, {})));
    ranks.emplace_back(pointers_to(held.back()));
  }
  Assembly& whole = groups[0].assembly;
  TensorParallelJoin unmapped(groups.size(), whole);
  for (std::size_t rank = 0; rank < held.size(); ++rank) {
    for (const Tensor& tensor : held[rank]) {
      const MappedTensor* entry = entry_of(model, tensor.name);
      if (entry == nullptr) unmapped.add(rank, tensor);
      if (entry == nullptr || rank > 0) continue;
      const Tensor& joined =
          whole.tensors.emplace_back(join_by_map(tensor, *entry, ranks, whole.distribution.replicas));
      const bool is_cut_by_columns =
          joined.shape().size() == 2 && tensor.shape().size() == 2 && tensor.shape()[1] < joined.shape()[1];
      if (!is_cut_by_columns || !whole.distribution.distinct_parts.empty()) continue;
      for (const TensorLookup& other : ranks) {
        if (const Tensor* part = other.find(tensor.name)) whole.distribution.distinct_parts.push_back(*part);
      }
    }
  }
  // Older versions record nothing. Their cuts are known for some families, and the config has to confirm them.
  if (model.tensor_map.empty()) whole.distribution.dialect.name = "autotp";
  unmapped.finish(model.tensor_map.empty() ? cuts_of("autotp") : Cuts());
}

}  // namespace ckpt_doctor::zero
