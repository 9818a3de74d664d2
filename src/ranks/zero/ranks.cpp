#include "ranks/zero/ranks.hpp"

#include <functional>
#include <unordered_map>

#include "base/limits.hpp"
#include "formats/torch/torch_tensor.hpp"
#include "model/views.hpp"
#include "ranks/assembly.hpp"
#include "ranks/zero/options.hpp"
#include "values/reader.hpp"

namespace ckpt_doctor::zero {
namespace {

using pickle::Value;

Partition partition_of(TorchFile& torch, Value value) {
  const Tensor tensor = dense_tensor(torch, value);
  if (tensor.pieces().empty()) return {tensor.dtype, {}};
  if (!is_plain_view(tensor) || tensor.pieces()[0].box)
    malformed("holds a partition that is not one plain run of values");
  return {tensor.dtype, tensor.detached_piece(0)};
}

// A pickle can recall one list item or one name millions of times, for two bytes each.
std::span<const Value> bounded_items(Value list) {
  limits::tensor_count.enforce(list.items().size());
  return list.items();
}

std::string counted_name(Value key, std::uint64_t& total) {
  count_name(key, total);
  return tensor_name_of(key);
}

std::vector<NamedShape> named_shapes(Value mapping, std::uint64_t& total) {
  std::vector<NamedShape> shapes;
  for (const auto& [key, value] : mapping.pairs()) {
    auto shape = pickle::sizes_of(value);
    if (!shape) malformed("has param_shapes that are not shapes");
    checked_byte_size(*shape, DType::f64);
    shapes.push_back({counted_name(key, total), std::move(*shape)});
  }
  return shapes;
}

Paddings paddings_of(Value groups) {
  Paddings paddings;
  std::uint64_t total = 0;
  bool has_any = false;
  for (const Value& group : bounded_items(groups)) {
    limits::tensor_count.enforce(total += group.items().size());
    std::vector<std::uint64_t>& counts = paddings.emplace_back();
    for (const Value& item : group.items()) {
      const std::int64_t count = item.integer().value_or(-1);
      if (count < 0) malformed("has param_alignment_paddings that are not counts");
      counts.push_back(static_cast<std::uint64_t>(count));
      has_any = has_any || count > 0;
    }
  }
  return has_any ? paddings : Paddings();
}

// DeepSpeed's optimizers keep it as a number, and torch's as a tensor.
std::optional<double> step_of(TorchFile& torch, Value optimizer) {
  const auto states = optimizer["state"].pairs();
  const Value step = states.empty() ? Value() : states[0].second["step"];
  if (const auto number = step.integer()) return static_cast<double>(*number);
  if (!is_pickled_tensor(step)) return std::nullopt;
  const Tensor tensor = dense_tensor(torch, step);
  if (tensor.element_count() != 1 || !can_cast(tensor.dtype) || !tensor.is_verbatim()) return std::nullopt;
  float number = 0;
  read_floats(tensor, 0, {&number, 1});
  return number;
}

void read_fragments(TorchFile& torch, const std::vector<NamedShape>& frozen, ModelFile& model) {
  std::unordered_map<std::string, Value> fragments;
  for (const auto& [key, value] : torch.root()["frozen_param_fragments"].pairs())
    fragments[tensor_name_of(key)] = value;
  for (const NamedShape& parameter : frozen) {
    const auto found = fragments.find(parameter.name);
    // Stages 1 and 2 keep whole tensors here, which may be strided; theirs are taken from `module`.
    const bool is_usable = found != fragments.end() && has(model.file.name, "zero_pp_rank");
    model.frozen_fragments.push_back(is_usable ? partition_of(torch, found->second) : Partition{});
  }
}

std::uint64_t count_in(Value number) {
  return static_cast<std::uint64_t>(std::max<std::int64_t>(number.integer().value_or(0), 0));
}

std::vector<ExpertLayer> expert_layers_of(Value layers) {
  std::vector<ExpertLayer> read;
  std::uint64_t total = 0;
  for (const Value& layer : bounded_items(layers)) {
    read.push_back({count_in(layer["moe_layer_id"]), counted_name(layer["module_path"], total),
                    count_in(layer["num_experts"]), count_in(layer["global_expert_start"])});
    limits::tensor_count.enforce(total += std::min(read.back().expert_count, limits::tensor_count.most + 1));
  }
  return read;
}

// Under stage 3, only some ranks share a sub-group of experts.
std::vector<std::vector<std::uint64_t>> expert_partners_of(Value sub_groups) {
  std::vector<std::vector<std::uint64_t>> partners;
  std::uint64_t total = 0;
  for (const Value& group : bounded_items(sub_groups)) {
    partners.emplace_back();
    if (group["families"].item(0).string() != "autoep_expert") continue;
    limits::tensor_count.enforce(total += group["partition_ranks"].items().size());
    partners.back() = transformed(group["partition_ranks"].items(), count_in);
  }
  return partners;
}

void read_model_layout(TorchFile& torch, ModelFile& model) {
  const Value root = torch.root();
  const Value dimensions = root["checkpoint_parallel_dimensions"];
  model.tensor_ranks = count_in(root["mp_world_size"]);
  model.tensor_ranks = std::max(model.tensor_ranks, count_in(dimensions["tp_degree"]));
  model.is_pipeline = dimensions["pp_degree"].integer() > 1;
  model.is_autotp = root["ds_config"]["tensor_parallel"]["autotp_size"].integer() > 1;
  model.tensor_map = read_tensor_map(root["universal_checkpoint_info"]["affine_map"]);
  model.module = tensors_in(torch, root["module"]);
  std::uint64_t total = 0;
  const Value groups = root["param_shapes"];
  if (groups.is_mapping()) model.groups.push_back(named_shapes(groups, total));
  for (const Value& group : bounded_items(groups)) model.groups.push_back(named_shapes(group, total));
  model.frozen = named_shapes(root["frozen_param_shapes"], total);
  for (const Value& name : root["buffer_names"].items()) model.buffers.push_back(counted_name(name, total));
  for (const auto& [alias, owner] : root["shared_params"].pairs())
    model.owners[tensor_name_of(alias)] = tensor_name_of(owner);
  for (const Value& pair : bounded_items(root["shared_params"]))
    model.owners[tensor_name_of(pair.item(0))] = tensor_name_of(pair.item(1));
}

}  // namespace

OptimizerFile read_optimizer_file(FolderReader& reader, const std::string& name) {
  OptimizerFile optimizer;
  optimizer.file = read_rank_file(reader, name, [&](TorchFile& torch) {
    const Value state = torch.root()["optimizer_state_dict"];
    const Value stage = state["zero_stage"];
    const Value flat_groups = state["fp32_flat_groups"];
    // The stage is a number or an enum's call; the bf16 optimizer, which partitions like stage 1, records none.
    optimizer.stage =
        stage.integer().value_or(stage.arguments().item(0).integer().value_or(flat_groups.is_none() ? 1 : 3));
    const Value counts = state["partition_count"];
    optimizer.partition_counts =
        transformed(counts.integer() ? std::span(&counts, 1) : bounded_items(counts), count_in);
    optimizer.expert_partners = expert_partners_of(state["ds_zero_partition_groups"]);
    for (const Value& master :
         bounded_items(optimizer.stage == 3 ? flat_groups : state["single_partition_of_fp32_groups"])) {
      optimizer.masters.push_back(master.is_none() ? Partition{} : partition_of(torch, master));
    }
    optimizer.paddings = paddings_of(state["param_alignment_paddings"]);
    optimizer.unknown_option = unknown_option(torch.root());
    if (optimizer.stage == 3) optimizer.step = step_of(torch, state["optimizer_state_dict"]);
  });
  return optimizer;
}

ModelFile read_model_file(FolderReader& reader, const std::string& name, const std::vector<NamedShape>* frozen) {
  ModelFile model;
  model.file.name = name;
  model.file = read_rank_file(reader, name, [&](TorchFile& torch) {
    if (frozen == nullptr) read_model_layout(torch, model);
    model.expert_layers = expert_layers_of(torch.root()["ds_autoep_layers"]);
    model.step = torch.root()["global_steps"].integer();
    read_fragments(torch, frozen != nullptr ? *frozen : model.frozen, model);
  });
  return model;
}

}  // namespace ckpt_doctor::zero
