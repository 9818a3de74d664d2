#include "ranks/zero/ranks.hpp"

#include <functional>
#include <unordered_map>

#include "base/limits.hpp"
#include "formats/torch/torch_tensor.hpp"
#include "model/views.hpp"
#include "ranks/zero/options.hpp"
#include "values/reader.hpp"

namespace ckpt_doctor::zero {
namespace {

using pickle::Value;

WeightFile read_rank_file(FolderReader& reader, const std::string& name,
                          const std::function<void(TorchFile&)>& extract) {
  WeightFile file = reader.open(name);
  if (!file.file) return file;
  const auto defect = defect_while([&] {
    TorchFile torch(file.file);
    take_facts(torch, file);
    if (file.defects.empty()) extract(torch);
  });
  if (defect) file.defects = {*defect};
  return file;
}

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

// A name far longer than real ones counts as several tensors, which bounds the memory of its copies.
std::string counted_name(Value key, std::uint64_t& total) {
  limits::tensor_count.enforce(total += 1 + key.raw_text().size() / 256);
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

void read_model_layout(TorchFile& torch, ModelFile& model) {
  const Value root = torch.root();
  const Value dimensions = root["checkpoint_parallel_dimensions"];
  if (root["mp_world_size"].integer() > 1 || dimensions["tp_degree"].integer() > 1) model.parallelism = "tensor";
  if (dimensions["pp_degree"].integer() > 1) model.parallelism = "pipeline";
  for (const auto& [key, value] : root.pairs()) {
    const bool is_filled = value.object() != nullptr && !value.object()->items.empty();
    if (is_filled && has(lower_case(key.raw_text().substr(0, 80)), "autoep")) model.parallelism = "expert";
  }
  std::uint64_t stored = 0;
  for (const auto& [key, value] : root["module"].pairs()) {
    if (!is_pickled_tensor(value)) continue;
    model.module.push_back(dense_tensor(torch, value));
    model.module.back().name = counted_name(key, stored);
  }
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
    for (const Value& count : counts.integer() ? std::span(&counts, 1) : bounded_items(counts)) {
      optimizer.partition_counts.push_back(
          static_cast<std::uint64_t>(std::max<std::int64_t>(count.integer().value_or(0), 0)));
    }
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
    model.step = torch.root()["global_steps"].integer();
    read_fragments(torch, frozen != nullptr ? *frozen : model.frozen, model);
  });
  return model;
}

}  // namespace ckpt_doctor::zero
