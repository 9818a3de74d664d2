#pragma once

#include <map>
#include <nlohmann/json.hpp>
#include <set>
#include <string>
#include <vector>

#include "analysis/architecture/audit.hpp"

// Small models written out from their papers' layouts, independently of the table.
namespace ckpt_doctor::architecture::examples {

using Json = nlohmann::json;
using Names = std::vector<std::string>;

inline constexpr Version both_versions[] = {Version::transformers4, Version::transformers5};

// NOLINTNEXTLINE(bugprone-exception-escape): the check sees a throw inside nlohmann::json's noexcept members
struct Model {
  Json config;
  std::map<std::string, Shape> shapes;
  std::set<std::string> packed;  // names of the tensors that are not plain floats

  Audit audit(Version version) const {
    const std::vector<Tensor> all = tensors();
    StoredTensors stored(pointers_to(all));
    return architecture::audit(config, stored, version);
  }

  std::vector<Tensor> tensors() const {
    std::vector<Tensor> all;
    for (const auto& [name, shape] : shapes)
      all.push_back(make_tensor(Name(name), packed.contains(name) ? DType::u8 : DType::f32, shape));
    return all;
  }

  const std::string& name(std::size_t stored) const {
    return std::next(shapes.begin(), static_cast<std::ptrdiff_t>(stored))->first;
  }

  // Everything that would be reported, in words.
  Names faults(Version version) const {
    const Audit result = audit(version);
    Names found;
    if (!result.undecided.empty()) found.push_back("undecided: " + result.undecided);
    for (const Missing& tensor : result.missing) found.push_back("missing " + tensor.name);
    for (const Misshapen& tensor : result.misshapen) found.push_back("misshapen " + name(tensor.stored));
    for (const Unexpected& tensor : result.unexpected) {
      found.push_back((tensor.skipped_by_loader ? "skipped " : "unexpected ") + name(tensor.stored));
    }
    return found;
  }

  void erase(const std::string& part) {
    std::erase_if(shapes, [&](const auto& tensor) { return tensor.first.find(part) != std::string::npos; });
  }

  void rename(const std::string& from, const std::string& to) {
    std::map<std::string, Shape> renamed;
    for (const auto& [old_name, shape] : shapes) {
      std::string new_name = old_name;
      if (const std::size_t at = new_name.find(from); at != std::string::npos) new_name.replace(at, from.size(), to);
      renamed[new_name] = shape;
    }
    shapes = std::move(renamed);
  }
};

inline Model llama() {
  Model model;
  model.config = {{"architectures", {"LlamaForCausalLM"}},
                  {"model_type", "llama"},
                  {"vocab_size", 37},
                  {"hidden_size", 16},
                  {"intermediate_size", 24},
                  {"num_hidden_layers", 2},
                  {"num_attention_heads", 4},
                  {"num_key_value_heads", 2}};
  model.shapes = {{"model.embed_tokens.weight", {37, 16}}, {"model.norm.weight", {16}}, {"lm_head.weight", {37, 16}}};
  for (const std::string layer : {"model.layers.0.", "model.layers.1."}) {
    model.shapes.insert({{layer + "self_attn.q_proj.weight", {16, 16}},
                         {layer + "self_attn.k_proj.weight", {8, 16}},
                         {layer + "self_attn.v_proj.weight", {8, 16}},
                         {layer + "self_attn.o_proj.weight", {16, 16}},
                         {layer + "mlp.gate_proj.weight", {24, 16}},
                         {layer + "mlp.up_proj.weight", {24, 16}},
                         {layer + "mlp.down_proj.weight", {16, 24}},
                         {layer + "input_layernorm.weight", {16}},
                         {layer + "post_attention_layernorm.weight", {16}}});
  }
  return model;
}

inline Model mixtral() {
  Model model = llama();
  model.config.update({{"architectures", {"MixtralForCausalLM"}}, {"model_type", "mixtral"}, {"num_local_experts", 3}});
  model.erase(".mlp.");
  for (const std::string block : {"model.layers.0.block_sparse_moe.", "model.layers.1.block_sparse_moe."}) {
    model.shapes[block + "gate.weight"] = {3, 16};
    for (const char* expert : {"experts.0.", "experts.1.", "experts.2."}) {
      model.shapes[block + expert + "w1.weight"] = model.shapes[block + expert + "w3.weight"] = {24, 16};
      model.shapes[block + expert + "w2.weight"] = {16, 24};
    }
  }
  return model;
}

// Spelled as transformers 4 saves it, with a CLIP tower of one layer.
inline Model llava(const Model& text = llama()) {
  Model model;
  model.config = {{"architectures", {"LlavaForConditionalGeneration"}},
                  {"model_type", "llava"},
                  {"text_config", text.config},
                  {"vision_config",
                   {{"hidden_size", 12},
                    {"intermediate_size", 20},
                    {"num_hidden_layers", 1},
                    {"num_attention_heads", 2},
                    {"image_size", 8},
                    {"patch_size", 4}}}};
  for (const auto& [name, shape] : text.shapes) model.shapes["language_model." + name] = shape;
  const auto add_layer = [&](const std::string& name, const Shape& weight) {
    model.shapes[name + ".weight"] = weight;
    model.shapes[name + ".bias"] = {weight[0]};
  };
  add_layer("multi_modal_projector.linear_1", {16, 12});
  add_layer("multi_modal_projector.linear_2", {16, 16});
  const std::string tower = "vision_tower.vision_model.";
  const std::string layer = tower + "encoder.layers.0.";
  model.shapes[tower + "embeddings.class_embedding"] = {12};
  model.shapes[tower + "embeddings.patch_embedding.weight"] = {12, 3, 4, 4};
  model.shapes[tower + "embeddings.position_embedding.weight"] = {5, 12};
  for (const char* norm : {"pre_layrnorm", "post_layernorm"}) add_layer(tower + norm, {12});
  for (const char* norm : {"layer_norm1", "layer_norm2"}) add_layer(layer + norm, {12});
  for (const char* projection : {"q", "k", "v", "out"})
    add_layer(layer + "self_attn." + projection + "_proj", {12, 12});
  add_layer(layer + "mlp.fc1", {20, 12});
  add_layer(layer + "mlp.fc2", {12, 20});
  return model;
}

}  // namespace ckpt_doctor::architecture::examples
