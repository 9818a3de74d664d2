#include "cases/commands/trainer_saves.hpp"

#include <fmt/format.h>

#include <regex>

#include "cases/commands/dcp_save.hpp"

namespace ckpt_doctor::testing {
namespace {

Array range_of(const Array& whole, std::size_t axis, std::uint64_t first, std::uint64_t count) {
  Cell cell{Shape(whole.shape.size()), whole.shape};
  cell.origin[axis] = first;
  cell.extent[axis] = count;
  return cut_out(whole, cell);
}

Array share_of(const Array& whole, std::size_t axis, std::uint64_t rank, std::uint64_t ranks) {
  return range_of(whole, axis, rank * (whole.shape[axis] / ranks), whole.shape[axis] / ranks);
}

Array rows_of(const std::vector<Array>& parts) {
  Array whole{parts[0].dtype, parts[0].shape, ""};
  whole.shape[0] = 0;
  for (const Array& part : parts) {
    whole.shape[0] += part.shape[0];
    whole.bytes += part.bytes;
  }
  return whole;
}

Array stack_of(const std::vector<Array>& members) {
  Array whole = rows_of(members);
  whole.shape = members[0].shape;
  whole.shape.insert(whole.shape.begin(), members.size());
  return whole;
}

std::string with_all_replaced(std::string name, const py::Items& replacements) {
  for (const auto& [from, to] : replacements) name = replaced(name, from, to);
  return name;
}

template <typename Build>
void put_torch_file(const std::string& path, Build build) {
  TorchSave save;
  const std::string value = build(save);
  put_file(path, save.archive(value));
}

std::string numbers_of(const Shape& numbers) { return py::list(transformed(numbers, py::integer)); }

// One layer under Megatron's names, without its number, as one of `ranks` tensor-parallel ranks holds it.
StateDict megatron_layer(const RandomModel& model, std::uint64_t layer, std::uint64_t rank, std::uint64_t ranks) {
  const auto own = [&](const std::string& name) {
    return model.tensors.at(fmt::format("model.layers.{}.{}", layer, name));
  };
  StateDict saved{{"input_layernorm.weight", own("input_layernorm.weight")},
                  {"pre_mlp_layernorm.weight", own("post_attention_layernorm.weight")},
                  {"self_attention.linear_proj.weight", share_of(own("self_attn.o_proj.weight"), 1, rank, ranks)}};
  for (const std::string& kind : model.type == "qwen2" ? Strings{"weight", "bias"} : Strings{"weight"}) {
    std::vector<Array> rows;
    for (std::uint64_t group = 0; group < model.groups; ++group) {
      for (const char letter : {'q', 'k', 'v'})
        rows.push_back(share_of(own(fmt::format("self_attn.{}_proj.{}", letter, kind)), 0, group, model.groups));
    }
    saved["self_attention.linear_qkv." + kind] = share_of(rows_of(rows), 0, rank, ranks);
  }
  for (const char letter : std::string_view(model.type.starts_with("qwen3") ? "qk" : ""))
    saved[fmt::format("self_attention.{}_layernorm.weight", letter)] =
        own(fmt::format("self_attn.{}_norm.weight", letter));
  const auto add_mlp = [&](const std::string& module) {
    saved[module + "linear_fc1.weight"] = rows_of({share_of(own(module + "gate_proj.weight"), 0, rank, ranks),
                                                   share_of(own(module + "up_proj.weight"), 0, rank, ranks)});
    saved[module + "linear_fc2.weight"] = share_of(own(module + "down_proj.weight"), 1, rank, ranks);
  };
  if (model.experts == 0) add_mlp("mlp.");
  if (model.experts > 0) saved["mlp.router.weight"] = own("mlp.gate.weight");
  for (std::uint64_t expert = 0; expert < model.experts; ++expert) add_mlp(fmt::format("mlp.experts.{}.", expert));
  return saved;
}

Array padded(const Array& table, std::uint64_t multiple) {
  return rows_of({table, Dice(7).floats({multiple - table.shape[0] % multiple, table.shape[1]})});
}

std::string megatron_arguments(const RandomModel& model, py::Items arguments) {
  arguments.insert(arguments.begin(), {{"num_layers", py::integer(model.layers)},
                                       {"hidden_size", py::integer(model.config.at("hidden_size"))},
                                       {"num_attention_heads", py::integer(model.config.at("num_attention_heads"))},
                                       {"num_query_groups", py::integer(model.groups)},
                                       {"kv_channels", py::integer(model.head_dim)},
                                       {"num_experts", py::integer(model.experts)}});
  return py::instance(py::global("argparse", "Namespace"), py::fields(arguments));
}

// A rank's experts are numbered from 0, in a module each or as the weights of one.
void add_local_layer(const StateDict& layer, std::uint64_t number, std::uint64_t first_expert,
                     std::uint64_t expert_count, bool is_grouped, StateDict& chunk) {
  for (const auto& [name, array] : layer) {
    const std::string prefix = fmt::format("decoder.layers.{}.", number);
    const auto segments = split(name, '.');
    if (!name.starts_with("mlp.experts.")) {
      chunk[prefix + name] = array;
    } else if (const std::uint64_t local = parse_number(segments[2]).value_or(0) - first_expert; local < expert_count) {
      chunk[is_grouped ? fmt::format("{}mlp.experts.{}.weight{}", prefix, segments[3], local)
                       : fmt::format("{}mlp.experts.local_experts.{}.{}.weight", prefix, local, segments[3])] = array;
    }
  }
}

StateDict under_meta_names(const RandomModel& model) {
  StateDict saved;
  for (const auto& [name, array] : model.tensors) {
    Array values = array;
    if (!model.type.starts_with("qwen3") && (has(name, "q_proj") || has(name, "k_proj"))) {
      std::vector<Array> rows;
      for (std::uint64_t row = 0; row < array.shape[0]; ++row) {
        const std::uint64_t within = row % model.head_dim;
        rows.push_back(range_of(array, 0, row - within + within / 2 + within % 2 * model.head_dim / 2, 1));
      }
      values = rows_of(rows);
    }
    saved[with_all_replaced(name, {{"model.", ""},
                                   {"embed_tokens", "tok_embeddings"},
                                   {"lm_head", "output"},
                                   {"input_layernorm", "attention_norm"},
                                   {"post_attention_layernorm", "ffn_norm"},
                                   {"self_attn", "attention"},
                                   {"mlp", "feed_forward"},
                                   {"gate_proj", "w1"},
                                   {"down_proj", "w2"},
                                   {"up_proj", "w3"},
                                   {"q_proj", "wq"},
                                   {"k_proj", "wk"},
                                   {"v_proj", "wv"},
                                   {"o_proj", "wo"}})] = values;
  }
  return saved;
}

// Puts the tensors whose names differ only in the number that `pattern` captures into one.
StateDict stacked(const StateDict& tensors, const std::string& pattern, const std::string& replacement) {
  const std::regex expression(pattern);
  std::map<std::string, std::map<std::uint64_t, Array>> stacks;
  StateDict saved;
  for (const auto& [name, array] : tensors) {
    std::smatch match;
    if (std::regex_search(name, match, expression)) {
      stacks[std::regex_replace(name, expression, replacement)][std::stoull(match[1])] = array;
    } else {
      saved[name] = array;
    }
  }
  for (const auto& [name, members] : stacks)
    saved[name] = stack_of(transformed(members, [](const auto& one) { return one.second; }));
  return saved;
}

void save_in_random_chunks(const StateDict& tensors, Dice& dice, const std::string& folder) {
  DcpSave save(dice.between(1, 5));
  for (const auto& [name, array] : tensors) save.add(name, array, random_grid(array.shape, dice), "");
  save.write(folder, "");
}

std::string affine_entry(const Array& whole, std::size_t axis, std::uint64_t ranks) {
  const Shape shard = share_of(whole, axis, 0, ranks).shape;
  const Shape strides = contiguous_strides(whole.shape);
  py::Items by_rank;
  for (std::uint64_t rank = 0; rank < ranks; ++rank) {
    const std::string piece =
        py::fields({{"shape", numbers_of(shard)},
                    {"source", py::list({py::integer(rank * shard[axis] * strides[axis]), numbers_of(strides)})},
                    {"dest", py::list({py::integer(0), numbers_of(contiguous_strides(shard))})}});
    by_rank.emplace_back(py::integer(rank),
                         py::fields({{"shard_shape", numbers_of(shard)}, {"pieces", py::list({piece})}}));
  }
  return py::fields({{"logical_shape", numbers_of(whole.shape)}, {"ranks", py::dict(by_rank)}});
}

}  // namespace

RandomModel::RandomModel(std::string model_type, std::uint64_t parts, std::uint64_t layer_count, Dice& dice)
    : type(std::move(model_type)),
      layers(layer_count),
      groups(parts * dice.between(1, 2)),
      head_dim(2 * dice.between(1, 3)) {
  const std::uint64_t heads = groups * dice.between(1, 3);
  const std::uint64_t hidden = heads * head_dim;
  const std::uint64_t inner = parts * dice.between(2, 5);
  const std::uint64_t vocabulary = parts * dice.between(5, 9);
  if (type == "mixtral" || type == "qwen3_moe") experts = 2 * dice.between(1, 6);
  const std::map<std::string, std::string> classes{{"llama", "Llama"},     {"mistral", "Mistral"},
                                                   {"qwen2", "Qwen2"},     {"qwen3", "Qwen3"},
                                                   {"mixtral", "Mixtral"}, {"qwen3_moe", "Qwen3Moe"}};
  config = {{"architectures", {classes.at(type) + "ForCausalLM"}},
            {"model_type", type},
            {"hidden_size", hidden},
            {"intermediate_size", inner},
            {"num_hidden_layers", layers},
            {"num_attention_heads", heads},
            {"num_key_value_heads", groups},
            {"head_dim", head_dim},
            {"vocab_size", vocabulary},
            {"tie_word_embeddings", false},
            {"rope_theta", 10000}};
  if (type == "mistral") config["sliding_window"] = nullptr;
  if (type == "mixtral") config["num_local_experts"] = experts;
  if (type == "qwen3_moe")
    config.update({{"num_experts", experts}, {"moe_intermediate_size", inner}, {"num_experts_per_tok", 2}});
  tensors = {{"model.embed_tokens.weight", dice.floats({vocabulary, hidden})},
             {"lm_head.weight", dice.floats({vocabulary, hidden})},
             {"model.norm.weight", dice.floats({hidden})}};
  for (std::uint64_t layer = 0; layer < layers; ++layer) {
    const auto add = [&](const std::string& name, const Shape& shape) {
      tensors[fmt::format("model.layers.{}.{}", layer, name)] = dice.floats(shape);
    };
    add("input_layernorm.weight", {hidden});
    add("post_attention_layernorm.weight", {hidden});
    add("self_attn.o_proj.weight", {hidden, hidden});
    for (const char letter : {'q', 'k', 'v'}) {
      const std::uint64_t rows = letter == 'q' ? hidden : groups * head_dim;
      add(fmt::format("self_attn.{}_proj.weight", letter), {rows, hidden});
      if (type == "qwen2") add(fmt::format("self_attn.{}_proj.bias", letter), {rows});
      if (type.starts_with("qwen3") && letter != 'v') add(fmt::format("self_attn.{}_norm.weight", letter), {head_dim});
    }
    if (experts > 0) add("mlp.gate.weight", {experts, hidden});
    for (std::uint64_t expert = 0; expert < std::max<std::uint64_t>(experts, 1); ++expert) {
      const std::string module = experts > 0 ? fmt::format("mlp.experts.{}.", expert) : "mlp.";
      add(module + "gate_proj.weight", {inner, hidden});
      add(module + "up_proj.weight", {inner, hidden});
      add(module + "down_proj.weight", {hidden, inner});
    }
  }
}

StateDict RandomModel::as_saved() const {
  if (type != "mixtral") return tensors;
  StateDict saved;
  for (const auto& [name, array] : tensors)
    saved[with_all_replaced(
        name, {{"mlp", "block_sparse_moe"}, {"gate_proj", "w1"}, {"down_proj", "w2"}, {"up_proj", "w3"}})] = array;
  return saved;
}

void save_like_verl(const StateDict& tensors, std::uint64_t replicas, std::uint64_t shards, Dice& dice,
                    const std::string& folder, const std::string& placement) {
  const auto object = [](const char* name, const py::Items& fields) {
    return py::instance(py::global("torch.distributed.tensor", name), py::fields(fields));
  };
  std::map<std::string, std::size_t> axes;
  for (const auto& [name, array] : tensors) axes[name] = dice.between(0, array.shape.size() - 1);
  for (std::uint64_t rank = 0; rank < replicas * shards; ++rank) {
    put_torch_file(
        fmt::format("{}/model_world_size_{}_rank_{}.pt", folder, replicas * shards, rank), [&](TorchSave& save) {
          const std::string mesh =
              object("DeviceMesh", {{"_layout", object("_MeshLayout", {{"shape", numbers_of({replicas, shards})}})},
                                    {"_coordinate_on_dim", numbers_of({rank / shards, rank % shards})}});
          py::Items entries;
          for (const auto& [name, array] : tensors) {
            const std::uint64_t length = array.shape[axes.at(name)];
            const std::uint64_t share = (length + shards - 1) / shards;
            const std::uint64_t first = std::min(length, rank % shards * share);
            const std::string local =
                save.tensor(range_of(array, axes.at(name), first, std::min(share, length - first)));
            const std::string placements =
                py::tuple({object("Replicate", {}), object(placement.c_str(), {{"dim", py::integer(axes.at(name))}})});
            const std::string type = py::global("torch.distributed.tensor", "DTensor");
            const std::string state =
                py::fields({{"_local_tensor", local},
                            {"_spec", object("DTensorSpec", {{"mesh", mesh}, {"placements", placements}})}});
            entries.emplace_back(name,
                                 py::call(py::global("torch._tensor", "_rebuild_from_type_v2"),
                                          {py::global("torch._utils", "_rebuild_wrapper_subclass"), type,
                                           py::tuple({type, py::global("torch", "float32"), py::size(array.shape)}),
                                           py::tuple({py::none(), state})}));
          }
          return py::fields(entries);
        });
  }
}

void save_in_rank_folders(const RandomModel& model, const MegatronSizes& sizes, Dice& dice, const std::string& folder,
                          const py::Items& more_arguments) {
  py::Items arguments{{"tensor_model_parallel_size", py::integer(sizes.tensor)},
                      {"pipeline_model_parallel_size", py::integer(sizes.stages)},
                      {"expert_model_parallel_size", py::integer(sizes.experts)}};
  arguments.insert(arguments.end(), more_arguments.begin(), more_arguments.end());
  Shape starts{0, model.layers};
  while (starts.size() <= sizes.stages * sizes.chunks) starts.push_back(dice.between(0, model.layers));
  std::sort(starts.begin(), starts.end());
  const bool is_grouped = dice.flip();
  const std::uint64_t local_experts = model.experts / sizes.experts;
  for (std::uint64_t rank = 0; rank < sizes.tensor * sizes.stages * sizes.experts; ++rank) {
    const std::uint64_t part = rank % sizes.tensor;
    const std::uint64_t expert_rank = rank / sizes.tensor % sizes.experts;
    const std::uint64_t stage = rank / sizes.tensor / sizes.experts;
    py::Items own_arguments = arguments;
    own_arguments.emplace_back("rank", py::integer(rank));
    const auto table = [&](const char* name) {
      return share_of(padded(model.tensors.at(name), 4 * sizes.tensor), 0, part, sizes.tensor);
    };
    const std::string path = fmt::format("{}/mp_rank_{:02}{}{}/model_optim_rng.pt", folder, part,
                                         sizes.stages > 1 ? fmt::format("_{:03}", stage) : "",
                                         sizes.experts > 1 ? fmt::format("_{:03}", expert_rank) : "");
    put_torch_file(path, [&](TorchSave& save) {
      py::Items fields{{"args", megatron_arguments(model, own_arguments)}};
      for (std::uint64_t place = stage; place < sizes.stages * sizes.chunks; place += sizes.stages) {
        StateDict chunk;
        if (place == 0) chunk["embedding.word_embeddings.weight"] = table("model.embed_tokens.weight");
        if (place + 2 == starts.size())
          chunk.insert({{"output_layer.weight", table("lm_head.weight")},
                        {"decoder.final_layernorm.weight", model.tensors.at("model.norm.weight")}});
        for (std::uint64_t layer = starts[place]; layer < starts[place + 1]; ++layer)
          add_local_layer(megatron_layer(model, layer, part, sizes.tensor), layer - starts[place],
                          expert_rank * local_experts, local_experts, is_grouped, chunk);
        fields.emplace_back(sizes.chunks > 1 ? fmt::format("model{}", place / sizes.stages) : "model",
                            save.state_dict(chunk));
      }
      fields.emplace_back("iteration", py::integer(model.config.value("step", 1U)));
      return py::fields(fields);
    });
  }
}

void save_as_torch_dist(const RandomModel& model, Dice& dice, const std::string& folder) {
  StateDict saved{{"embedding.word_embeddings.weight", padded(model.tensors.at("model.embed_tokens.weight"), 8)},
                  {"output_layer.weight", padded(model.tensors.at("lm_head.weight"), 8)},
                  {"decoder.final_layernorm.weight", model.tensors.at("model.norm.weight")}};
  for (std::uint64_t layer = 0; layer < model.layers; ++layer) {
    for (const auto& [name, array] :
         stacked(megatron_layer(model, layer, 0, 1), R"(experts\.(\d+))", "experts.experts"))
      saved[fmt::format("decoder.layers.{}.{}", layer, name)] = array;
  }
  save_in_random_chunks(dice.flip() ? stacked(saved, R"(layers\.(\d+))", "layers") : saved, dice, folder);
  put_file(folder + "/metadata.json", R"({"sharded_backend": "torch_dist"})");
  put_torch_file(folder + "/common.pt", [&](TorchSave& /*save*/) {
    return py::fields({{"args", megatron_arguments(model, {})}});
  });
}

StateDict save_like_fsdp(const RandomModel& model, Dice& dice, const std::string& folder) {
  StateDict saved;
  for (const auto& [name, array] : model.tensors) {
    if (has(name, "gate_proj")) {
      Array& both = saved[replaced(name, "gate_proj", "gate_up_proj")] = array;
      both.shape[0] *= 2;
      both.bytes += model.tensors.at(replaced(name, "gate_proj", "up_proj")).bytes;
    } else if (!has(name, "up_proj")) {
      saved[name] = array;
    }
  }
  saved = stacked(saved, R"(experts\.(\d+)\.(\w+)\.weight)", "experts.$2");
  save_in_random_chunks(saved, dice, folder);
  return saved;
}

void save_like_torchtitan(const RandomModel& model, Dice& dice, const std::string& folder) {
  StateDict saved;
  for (const auto& [name, array] :
       stacked(under_meta_names(model), R"(feed_forward\.experts\.(\d+)\.(w.)\.weight)", "moe.experts.$2"))
    saved[with_all_replaced(
        name, {{"feed_forward.gate", "moe.router.gate"}, {"attention.wq", "attention.qkv_linear.wq"}})] = array;
  save_in_random_chunks(saved, dice, folder);
}

void save_like_meta(const RandomModel& model, std::uint64_t ranks, bool cuts_embedding_by_rows,
                    const std::string& folder) {
  for (std::uint64_t rank = 0; rank < ranks; ++rank) {
    StateDict saved = under_meta_names(model);
    for (auto& [name, array] : saved) {
      const bool is_by_columns =
          has(name, ".wo.") || has(name, ".w2.") || (has(name, "tok_") && !cuts_embedding_by_rows);
      if (array.shape.size() == 2) array = share_of(array, is_by_columns ? 1 : 0, rank, ranks);
    }
    put_file(fmt::format("{}/consolidated.{:02}.pth", folder, rank), torch_file_of(saved));
  }
  const nlohmann::json params = {{"dim", model.config.at("hidden_size")},
                                 {"n_layers", model.layers},
                                 {"n_heads", model.config.at("num_attention_heads")},
                                 {"n_kv_heads", model.groups},
                                 {"vocab_size", -1}};
  put_file(folder + "/params.json", params.dump());
}

void save_with_autotp(const RandomModel& model, std::uint64_t ranks, bool records_cuts, const std::string& folder) {
  for (std::uint64_t rank = 0; rank < ranks; ++rank) {
    StateDict module = model.tensors;
    py::Items cuts;
    for (auto& [name, array] : module) {
      if (!has(name, "_proj") && !(records_cuts && name == "lm_head.weight")) continue;
      const std::size_t axis = has(name, "o_proj") || has(name, "down_proj") ? 1 : 0;
      cuts.emplace_back("^" + replaced(name, ".", "\\.") + "$", affine_entry(array, axis, ranks));
      array = share_of(array, axis, rank, ranks);
    }
    put_torch_file(fmt::format("{}/mp_rank_{:02}_model_states.pt", folder, rank), [&](TorchSave& save) {
      const std::string map = py::fields({{"version", py::integer(1)}, {"params", py::fields(cuts)}});
      return py::fields(
          {{"module", save.state_dict(module)},
           {"mp_world_size", py::integer(ranks)},
           {"ds_config", py::fields({{"tensor_parallel", py::fields({{"autotp_size", py::integer(ranks)}})}})},
           {"universal_checkpoint_info", records_cuts ? py::fields({{"affine_map", map}}) : py::none()}});
    });
  }
}

void save_with_autoep(const RandomModel& model, const std::string& folder) {
  StateDict module;
  std::map<std::string, StateDict> experts;
  for (const auto& [name, array] : model.tensors) {
    const auto segments = split(name, '.');
    if (!has(name, ".experts.")) {
      module[replaced(name, "mlp.gate", "mlp.router.gate")] = module[replaced(name, "mlp.gate", "mlp.gate.gate")] =
          array;
      continue;
    }
    const std::string matrix =
        with_all_replaced(std::string(segments[6]), {{"gate_proj", "w1"}, {"down_proj", "w2"}, {"up_proj", "w3"}});
    experts[fmt::format("layer_{}_expert_{}", segments[2], segments[5])]
           [fmt::format("model.layers.{}.mlp.experts.{}.{}", segments[2], matrix, segments[5])] = array;
  }
  for (const auto& [name, tensors] : experts)
    put_file(fmt::format("{}/{}_mp_rank_00_model_states.pt", folder, name), torch_file_of(tensors));
  Strings layers;
  for (std::uint64_t layer = 0; layer < model.layers; ++layer) {
    layers.push_back(py::fields({{"moe_layer_id", py::integer(layer)},
                                 {"module_path", py::text(fmt::format("model.layers.{}.mlp", layer))},
                                 {"num_experts", py::integer(model.experts)}}));
  }
  put_torch_file(folder + "/mp_rank_00_model_states.pt", [&](TorchSave& save) {
    return py::fields({{"module", save.state_dict(module)}, {"ds_autoep_layers", py::list(layers)}});
  });
}

void save_as_universal(const RandomModel& model, bool is_flat, const std::string& folder) {
  py::Items shapes;
  for (const auto& entry : model.as_saved()) {
    const Array& array = entry.second;
    shapes.emplace_back(entry.first, py::size(array.shape));
    put_torch_file(fmt::format("{}/zero/{}/fp32.pt", folder, entry.first), [&](TorchSave& save) {
      return is_flat ? save.tensor({array.dtype, {product(array.shape)}, array.bytes})
                     : py::fields({{"param", save.tensor(array)}});
    });
  }
  put_torch_file(folder + (is_flat ? "/zero_pp_rank_0_" : "/") + "mp_rank_00_model_states.pt",
                 [&](TorchSave& /*save*/) {
                   return py::fields({{"param_shapes", py::list({py::fields(shapes)})}});
                 });
}

}  // namespace ckpt_doctor::testing
