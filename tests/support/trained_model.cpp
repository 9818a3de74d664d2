#include "support/trained_model.hpp"

#include <fmt/format.h>

#include <cmath>
#include <numbers>

#include "values/cast.hpp"
#include "values/reader.hpp"

namespace ckpt_doctor::testing {
namespace {

constexpr std::uint64_t model_width = 64;
constexpr std::uint64_t model_head_size = 16;
constexpr std::uint64_t model_layers = 4;
constexpr std::uint64_t model_rows = 128;  // of tokens

std::string in_dtype(const std::vector<float>& values, DType dtype) {
  std::string bytes(values.size() * unit_size(dtype), '\0');
  cast_floats(DType::f32, raw_bytes(values), dtype, bytes);
  return bytes;
}

// Q8_0 or Q4_0.
std::string in_blocks(const std::vector<float>& values, int bits) {
  std::string bytes;
  for (std::size_t first = 0; first < values.size(); first += 32) {
    const std::span<const float> block(&values[first], 32);
    const float step = std::abs(std::ranges::max(block, {}, [](float value) { return std::abs(value); })) /
                       (bits == 8 ? 127.0F : 7.0F);
    const auto code = [&](std::size_t i) { return static_cast<int>(std::lround(block[i] / step)); };
    bytes += in_dtype({step}, DType::f16);
    for (std::size_t i = 0; i < (bits == 8 ? 32U : 16U); ++i)
      bytes += static_cast<char>(bits == 8 ? code(i) : (code(i) + 8) | (code(i + 16) + 8) << 4);
  }
  return bytes;
}

std::vector<float> in_order_of_llama_cpp(const std::vector<float>& values) {
  std::vector<float> result;
  for (std::uint64_t head = 0; head < values.size() / model_width; head += model_head_size) {
    for (std::uint64_t row = head; row < head + model_head_size / 2; ++row) {
      for (const std::uint64_t own : {row, row + model_head_size / 2})
        result.insert(result.end(), &values[own * model_width], &values[own * model_width] + model_width);
    }
  }
  return result;
}

Strings padded_tokens(Strings tokens) {
  while (tokens.size() < model_rows) tokens.push_back(fmt::format("[PAD{}]", tokens.size()));
  return tokens;
}

}  // namespace

Numbers normal_numbers(const Shape& shape, float deviation, Dice& dice) {
  const auto uniform = [&] { return static_cast<double>(dice.between(1, 1U << 30U)) / (1U << 30U); };
  Numbers numbers{shape, std::vector<float>(product(shape))};
  for (float& value : numbers.values) {
    const double radius = std::sqrt(-2 * std::log(uniform()));
    value = deviation * static_cast<float>(radius * std::cos(2 * std::numbers::pi * uniform()));
  }
  return numbers;
}

TrainedModel::TrainedModel(Dice& dice)
    : config{{"architectures", {"LlamaForCausalLM"}},
             {"model_type", "llama"},
             {"hidden_size", model_width},
             {"intermediate_size", model_width},
             {"num_hidden_layers", model_layers},
             {"num_attention_heads", model_width / model_head_size},
             {"vocab_size", model_rows},
             {"rope_theta", 1e5},
             {"rms_norm_eps", 1e-5},
             {"tie_word_embeddings", false},
             {"eos_token_id", 5},
             {"bos_token_id", 4}} {
  const auto add = [&](const std::string& module, const Shape& shape) {
    tensors[module + ".weight"] = normal_numbers(shape, 0.1F, dice);
  };
  add("model.embed_tokens", {model_rows, model_width});
  add("lm_head", {model_rows, model_width});
  add("model.norm", {model_width});
  for (std::uint64_t layer = 0; layer < model_layers; ++layer) {
    for (const char* norm : {"input_layernorm", "post_attention_layernorm"})
      add(fmt::format("model.layers.{}.{}", layer, norm), {model_width});
    for (const char* matrix :
         {"self_attn.q", "self_attn.k", "self_attn.v", "self_attn.o", "mlp.gate", "mlp.up", "mlp.down"})
      add(fmt::format("model.layers.{}.{}_proj", layer, matrix), {model_width, model_width});
  }
}

TrainedModel TrainedModel::towards(const TrainedModel& other, float share, std::string_view fragment) const {
  TrainedModel result = *this;
  for (auto& [name, numbers] : result.tensors) {
    const std::vector<float>& goal = other.tensors.at(name).values;
    for (std::size_t i = 0; has(name, fragment) && i < goal.size(); ++i)
      numbers.values[i] = share * goal[i] + (1 - share) * numbers.values[i];
  }
  return result;
}

TrainedModel TrainedModel::tuned(float size, Dice& dice) const {
  TrainedModel result = *this;
  for (auto& [name, numbers] : result.tensors) {
    if (numbers.shape.size() == 2)
      std::ranges::transform(numbers.values, normal_numbers(numbers.shape, 0.1F * size, dice).values,
                             numbers.values.begin(), std::plus());
  }
  return result;
}

void TrainedModel::round_to_bfloat16() {
  for (auto& [name, numbers] : tensors)
    cast_floats(DType::bf16, in_dtype(numbers.values, DType::bf16), DType::f32, bytes_of(numbers.values));
}

void TrainedModel::save(const std::string& folder, DType dtype) const {
  StateDict saved;
  for (const auto& [name, numbers] : tensors) saved[name] = {dtype, numbers.shape, in_dtype(numbers.values, dtype)};
  put_file(folder + "/model.safetensors", safetensors_of(saved));
  put_file(folder + "/config.json", config.dump());
  nlohmann::json tokenizer = {
      {"version", "1.0"}, {"added_tokens", nlohmann::json::array()}, {"model", {{"type", "BPE"}}}};
  for (std::size_t id = 0; id < tokens.size(); ++id) {
    tokenizer["model"]["vocab"][tokens[id]] = id;
    if (tokens[id].starts_with("<|"))
      tokenizer["added_tokens"].push_back({{"id", id},
                                           {"content", tokens[id]},
                                           {"special", true},
                                           {"single_word", false},
                                           {"lstrip", false},
                                           {"rstrip", false},
                                           {"normalized", false}});
  }
  // The merges follow the vocabulary, as the tokenizers library writes them.
  put_file(folder + "/tokenizer.json", replaced(tokenizer.dump(), "}},\"version\"",
                                                "},\"merges\":" + nlohmann::json(merges).dump() + "},\"version\""));
  put_file(folder + "/tokenizer_config.json",
           R"({"tokenizer_class": "PreTrainedTokenizerFast", "eos_token": "<|im_end|>"})");
  put_file(folder + "/chat_template.jinja", chat_template);
}

GgufFile TrainedModel::converted(int bits, bool permutes) const {
  GgufFile file = gguf_llama();
  for (const auto& [key, size] :
       std::map<std::string, std::uint64_t>{{"embedding_length", model_width},
                                            {"feed_forward_length", model_width},
                                            {"block_count", model_layers},
                                            {"attention.head_count", model_width / model_head_size},
                                            {"attention.key_length", model_head_size},
                                            {"attention.value_length", model_head_size}})
    file.set("llama." + key, static_cast<std::uint32_t>(size));
  file.keys["llama.rope.freq_base"] = raw_bytes<int>({6}) + raw_bytes<float>({config.at("rope_theta")});
  file.set("tokenizer.ggml.tokens", padded_tokens(tokens));
  std::vector<int> types =
      transformed(padded_tokens(tokens), [](const std::string& token) { return token.starts_with("<|") ? 3 : 1; });
  file.keys["tokenizer.ggml.token_type"] =
      raw_bytes<int>({9, 5}) + raw_bytes<std::uint64_t>({types.size()}) + raw_bytes(types);
  file.set("tokenizer.ggml.merges", merges);
  file.set("tokenizer.ggml.eos_token_id", 5);
  file.set("tokenizer.chat_template", chat_template);
  file.tensors.clear();
  for (const auto& [own_name, numbers] : tensors) {
    std::string name = own_name;
    for (const auto& [from, to] : {std::pair("model.layers", "blk"),
                                   {"model.embed_tokens", "token_embd"},
                                   {"model.norm", "output_norm"},
                                   {"lm_head", "output"},
                                   {"input_layernorm", "attn_norm"},
                                   {"post_attention_layernorm", "ffn_norm"},
                                   {"self_attn.o_", "attn_output_"},
                                   {"self_attn.", "attn_"},
                                   {"mlp.", "ffn_"},
                                   {"_proj", ""}})
      name = replaced(name, from, to);
    const std::vector<float> values = permutes && (has(name, "attn_q") || has(name, "attn_k"))
                                          ? in_order_of_llama_cpp(numbers.values)
                                          : numbers.values;
    const bool is_plain = bits == 32 || numbers.shape.size() == 1;
    file.tensors.push_back({name,
                            {numbers.shape.rbegin(), numbers.shape.rend()},
                            is_plain    ? 0U
                            : bits == 8 ? 8U
                                        : 2U,
                            is_plain ? raw_bytes(values) : in_blocks(values, bits)});
  }
  return file;
}

}  // namespace ckpt_doctor::testing
