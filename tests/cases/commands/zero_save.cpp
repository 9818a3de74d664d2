#include "cases/commands/zero_save.hpp"

#include <fmt/format.h>

namespace ckpt_doctor::testing {
namespace {

// A rank's share of float32 values that were padded to `share` for each rank. Real padding is not zero either.
std::string share_of(const std::string& bytes, std::uint64_t share, std::uint64_t rank) {
  std::string part = bytes.substr(std::min(bytes.size(), 4 * share * rank), 4 * share);
  part.resize(4 * share, '\x7F');
  return part;
}

std::string stage3_share(const Array& array, std::uint64_t rank, std::uint64_t rank_count) {
  return share_of(array.bytes, (product(array.shape) + rank_count - 1) / rank_count, rank);
}

std::string flat_tensor(TorchSave& save, const std::string& bytes) {
  return save.tensor({DType::f32, {bytes.size() / 4}, bytes});
}

std::string shapes_by_name(const StateDict& tensors) {
  py::Items items;
  for (const auto& [name, array] : tensors) items.emplace_back(name, py::size(array.shape));
  return py::fields(items);
}

std::uint64_t padding_after(const ZeroSave& zero, const StateDict& group, const std::string& name) {
  const std::uint64_t count = product(group.at(name).shape);
  return name == group.rbegin()->first ? 0 : (zero.alignment - count % zero.alignment) % zero.alignment;
}

std::string paddings(const ZeroSave& zero) {
  Strings groups;
  for (const StateDict& group : zero.groups) {
    Strings counts;
    for (const auto& parameter : group) counts.push_back(py::integer(padding_after(zero, group, parameter.first)));
    groups.push_back(py::list(counts));
  }
  return zero.stage == 3 ? py::none() : py::list(groups);
}

std::string master_partition(const ZeroSave& zero, const StateDict& group, std::uint64_t rank, TorchSave& save) {
  std::string flat;
  for (const auto& [name, array] : group) {
    flat += zero.stage == 3 ? stage3_share(array, rank, zero.rank_count)
                            : array.bytes + std::string(4 * padding_after(zero, group, name), '\x7F');
  }
  if (zero.stage == 3) return flat_tensor(save, flat);

  // The storage holds the group's padding, and the view leaves it out.
  const std::uint64_t count = flat.size() / 4;
  const std::uint64_t share = 2 * ((count + 2 * zero.rank_count - 1) / (2 * zero.rank_count));
  const std::uint64_t real = std::min(share, count - std::min(count, share * rank));
  return TorchSave::view(save.storage(DType::f32, share_of(flat, share, rank)), 0, {real}, {1});
}

std::string optimizer_file(const ZeroSave& zero, std::uint64_t rank) {
  TorchSave save;
  Strings masters;
  for (const StateDict& group : zero.groups) masters.push_back(master_partition(zero, group, rank, save));
  const std::string count = py::integer(zero.rank_count);
  py::Items state{
      {"zero_stage", py::call(py::global("deepspeed.runtime.zero.config", "ZeroStageEnum"), {py::integer(zero.stage)})},
      {"partition_count", zero.stage == 3 ? count : py::list(Strings(masters.size(), count))},
      {"param_alignment_paddings", paddings(zero)},
      {zero.stage == 3 ? "fp32_flat_groups" : "single_partition_of_fp32_groups", py::list(masters)}};
  state.insert(state.end(), zero.more_optimizer_fields.begin(), zero.more_optimizer_fields.end());
  return save.archive(py::fields({{"optimizer_state_dict", py::fields(state)},
                                  {"ds_config", py::fields({{"zero_optimization", py::fields(zero.options)}})}}));
}

std::string model_file(const ZeroSave& zero, std::uint64_t rank) {
  TorchSave save;
  StateDict module = zero.buffers;
  Strings shapes;
  for (const StateDict& group : zero.groups) {
    shapes.push_back(shapes_by_name(group));
    for (const auto& [name, array] : group) module[name] = zero.stage == 3 ? Array{DType::f32, {0}, ""} : array;
  }
  py::Items fragments;
  for (const auto& [name, array] : zero.frozen) {
    module[name] = zero.stage == 3 ? Array{DType::f32, {0}, ""} : array;
    const std::string share = stage3_share(array, rank, zero.rank_count);
    if (zero.stage == 3) fragments.emplace_back(name, save.tensor({array.dtype, {share.size() / 4}, share}));
  }
  Strings buffer_names;
  for (const auto& buffer : zero.buffers) buffer_names.push_back(py::text(buffer.first));

  py::Items fields = zero.more_model_fields;
  fields.insert(fields.end(), {{"module", save.state_dict(module)},
                               {"param_shapes", py::list(shapes)},
                               {"buffer_names", py::list(buffer_names)},
                               {"frozen_param_shapes", shapes_by_name(zero.frozen)},
                               {"frozen_param_fragments", py::fields(fragments)}});
  return save.archive(py::fields(fields));
}

}  // namespace

void ZeroSave::write(const std::string& tag_folder) const {
  for (std::uint64_t rank = 0; rank < rank_count; ++rank) {
    const std::string start = fmt::format("{}/zero_pp_rank_{}_mp_rank_00_", tag_folder, rank);
    put_file(start + "optim_states.pt", optimizer_file(*this, rank));
    if (stage == 3) put_file(start + "model_states.pt", model_file(*this, rank));
  }
  if (stage < 3) put_file(tag_folder + "/mp_rank_00_model_states.pt", model_file(*this, 0));
}

}  // namespace ckpt_doctor::testing
