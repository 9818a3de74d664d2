#include <nlohmann/json.hpp>

#include "base/limits.hpp"
#include "formats/gguf/faults.hpp"
#include "formats/gguf/table.hpp"
#include "formats/json/json.hpp"

namespace ckpt_doctor::gguf {
namespace {

void add_faults_of_values(const GgufModel& model, Strings& faults) {
  if (const auto scaling = model.header.text(model.key("*.rope.scaling.type"));
      scaling && !is_in_table("rope_scalings", *scaling))
    faults.push_back(fmt::format("{} is {}, on which llama.cpp aborts", model.key("*.rope.scaling.type"),
                                 json::quote(scaling->substr(0, 40))));
  const std::uint64_t heads = model.number("*.attention.head_count").value_or(0);
  const auto width = model.number("*.embedding_length");
  const auto rotated = model.number("*.rope.dimension_count");
  if (heads > 0 && width && rotated && is_in_table("rotating_whole_heads", model.architecture)) {
    if (const std::uint64_t size = model.number("*.attention.key_length").value_or(*width / heads); size != rotated)
      faults.push_back(fmt::format("{} is {}, and must be the size of a head, {}", model.key("*.rope.dimension_count"),
                                   *rotated, size));
  }
  const auto layers = model.number("*.block_count");
  if (layers > limits::gguf_layers.most)
    faults.push_back(fmt::format("{} {}", model.key("*.block_count"), limits::gguf_layers.complaint()));
  if (parts_of(model.architecture).empty()) return;
  const std::uint64_t experts = model.number("*.expert_count").value_or(0);
  const std::uint64_t used = model.number("*.expert_used_count").value_or(0);
  if (used > experts || (experts > 0 && used == 0))
    faults.push_back(
        fmt::format("{} is {}, for {}", model.key("*.expert_used_count"), used, count_of(experts, "expert")));
  for (const char* key : {"*.attention.head_count", "*.attention.head_count_kv", "*.context_length"}) {
    if (model.number(key) == 0 && !model.header.find(model.key(key))->is_array)
      faults.push_back(model.key(key) + " is 0");
  }
  if (heads == 0 && model.header.find(model.key("*.attention.head_count")) == nullptr)
    faults.push_back(model.key("*.attention.head_count is absent"));
  if (experts == 0 && model.number("*.feed_forward_length") == 0)
    faults.push_back(model.key("*.feed_forward_length is 0"));
  const bool has_sizes_of_experts =
      model.architecture.ends_with("moe") && model.number("*.expert_feed_forward_length") &&
      (model.number("*.expert_shared_feed_forward_length") || !model.tensors.contains("blk.0.ffn_up_shexp.weight"));
  if (!has_sizes_of_experts && model.header.find(model.key("*.feed_forward_length")) == nullptr)
    faults.push_back(model.key("*.feed_forward_length is absent"));
}

}  // namespace

void check_keys(const GgufModel& model, FindingList& findings) {
  Strings faults;
  if (model.architecture.empty()) {
    faults = {"general.architecture is absent, or is no string"};
  } else if (model.header.has_known_architecture) {
    Json keys = model_table().at("keys");
    for (const Json* part : parts_of(model.architecture)) keys.update(part->value("keys", Json::object()));
    compare_keys(model, keys, findings);
    add_faults_of_values(model, faults);
  }
  for (const std::string& fault : faults) findings.add(Severity::error, model.name(), "{}", fault);
}

}  // namespace ckpt_doctor::gguf
