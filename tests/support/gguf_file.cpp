#include "support/gguf_file.hpp"

#include <fmt/format.h>

#include <algorithm>

namespace ckpt_doctor::testing {
namespace {

template <typename Number>
std::string one(Number number) {
  return raw_bytes<Number>({number});
}

std::string counted(const std::string& text) { return one<std::uint64_t>(text.size()) + text; }
void pad(std::string& bytes) { bytes.append(-bytes.size() % 32, '\0'); }

}  // namespace

void GgufFile::set(const std::string& key, const std::string& text) { keys[key] = one(8) + counted(text); }
void GgufFile::set(const std::string& key, std::uint32_t number) { keys[key] = one(4) + one(number); }

void GgufFile::set(const std::string& key, const Strings& texts) {
  keys[key] = one(9) + one(8) + one<std::uint64_t>(texts.size());
  for (const std::string& text : texts) keys[key] += counted(text);
}

void GgufFile::set_split(std::uint16_t place, std::uint16_t count, std::int32_t total) {
  keys["split.no"] = one(2) + one(place);
  keys["split.count"] = one(2) + one(count);
  keys["split.tensors.count"] = one(5) + one(total);
}

GgufFile::Entry& GgufFile::tensor(std::string_view name) { return *std::ranges::find(tensors, name, &Entry::name); }

void GgufFile::drop(std::string_view fragment) {
  std::erase_if(tensors, [&](const Entry& entry) { return has(entry.name, fragment); });
}

std::string GgufFile::bytes() const {
  std::string header = "GGUF" + one(3) + one<std::uint64_t>(tensors.size()) + one<std::uint64_t>(keys.size());
  for (const auto& [key, value] : keys) header += key == last_key ? "" : counted(key) + value;
  if (keys.contains(last_key)) header += counted(last_key) + keys.at(last_key);
  std::string data;
  for (const Entry& entry : tensors) {
    header += counted(entry.name) + one(static_cast<std::uint32_t>(entry.dimensions.size())) +
              raw_bytes(std::vector(entry.dimensions.begin(), entry.dimensions.end())) + one(entry.type) +
              one<std::uint64_t>(data.size() + entry.shift);
    data += entry.bytes.empty() ? raw_bytes(std::vector(product(entry.dimensions), 0.1F)) : entry.bytes;
    pad(data);
  }
  pad(header);
  return header + data;
}

GgufFile gguf_llama(const std::string& architecture) {
  GgufFile file;
  file.set("general.architecture", architecture);
  for (const auto& [key, size] : std::map<std::string, std::uint32_t>{{"context_length", 8},
                                                                      {"embedding_length", 32},
                                                                      {"block_count", 3},
                                                                      {"feed_forward_length", 2},
                                                                      {"attention.head_count", 1},
                                                                      {"attention.key_length", 2},
                                                                      {"attention.value_length", 2}})
    file.set(fmt::format("{}.{}", architecture, key), size);
  file.keys[architecture + ".attention.layer_norm_rms_epsilon"] = one(6) + one(1e-5F);
  file.set("tokenizer.ggml.model", "gpt2");
  file.set("tokenizer.ggml.pre", "qwen2");
  file.set("tokenizer.ggml.tokens", Strings{"a", "b", "ab", "<|im_start|>", "<|im_end|>", "<|over|>"});
  file.keys["tokenizer.ggml.token_type"] = one(9) + one(5) + one<std::uint64_t>(6) + raw_bytes<int>({1, 1, 1, 3, 3, 3});
  file.set("tokenizer.ggml.merges", Strings{"a b"});
  file.set("tokenizer.ggml.eos_token_id", 4);
  file.set("tokenizer.chat_template", template_with());
  file.tensors = {{"token_embd.weight", {32, 6}}, {"output_norm.weight", {32}}};
  const std::map<std::string, Shape> layer{{"attn_norm", {32}},   {"ffn_norm", {32}},  {"attn_q", {32, 2}},
                                           {"attn_k", {32, 2}},   {"attn_v", {32, 2}}, {"attn_output", {2, 32}},
                                           {"ffn_gate", {32, 2}}, {"ffn_up", {32, 2}}, {"ffn_down", {2, 32}}};
  for (int number = 0; number < 3; ++number) {
    for (const auto& [part, shape] : layer)
      file.tensors.push_back({fmt::format("blk.{}.{}.weight", number, part), shape});
  }
  return file;
}

}  // namespace ckpt_doctor::testing
