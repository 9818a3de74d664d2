#include "analysis/lora/merged_config.hpp"

#include <fmt/format.h>

#include <nlohmann/json.hpp>

#include "formats/json/json.hpp"

namespace ckpt_doctor::lora {

void MergedConfig::set(const std::string& pointer, const Json& value) {
  const Json* old = json::find(config_, pointer);
  if (old == nullptr || *old != value) edits_.emplace_back(edit::SetJson{config_name(), pointer, value.dump()});
}

void MergedConfig::set_class(const std::string& name) { set("/architectures", Json::array({name})); }

void MergedConfig::set_dtype(DType dtype) {
  const Json name = info(dtype).torch_name;
  Strings owners{""};
  for (const auto& member : config_.items()) {
    if (member.key().ends_with("_config") && member.value().is_object()) owners.push_back("/" + member.key());
  }
  for (const std::string& owner : owners) {
    for (const char* key : {"/dtype", "/torch_dtype"}) {
      if (json::find(config_, owner + key) != nullptr) set(owner + key, name);
    }
  }
  // Every release reads this spelling.
  if (json::find(config_, "/dtype") == nullptr && json::find(config_, "/torch_dtype") == nullptr)
    set("/torch_dtype", name);
}

void MergedConfig::set_vocabulary(std::uint64_t old_size, std::uint64_t size) {
  const bool is_composite = json::find(config_, "/text_config") != nullptr;
  if (is_composite) set("/text_config/vocab_size", size);
  if (!is_composite || json::find_unsigned(config_, "/vocab_size") == old_size) set("/vocab_size", size);
  if (json::find_unsigned(config_, "/decoder_vocab_size") == old_size) set("/decoder_vocab_size", size);
}

std::uint64_t MergedConfig::label_count() const {
  const Json* labels = json::find(config_, "/id2label");
  return labels != nullptr ? labels->size() : json::find_unsigned(config_, "/num_labels").value_or(2);
}

bool MergedConfig::take_labels(const Json& other, std::optional<std::uint64_t> count) {
  const Json* labels = json::find(other, "/id2label");
  if (labels == nullptr || !labels->is_object() || labels->size() != count.value_or(label_count())) return false;
  for (const char* key : {"/id2label", "/label2id", "/problem_type", "/pad_token_id"}) {
    if (const Json* value = json::find(other, key)) set(key, *value);
  }
  if (config_.contains("num_labels")) set("/num_labels", labels->size());
  return true;
}

void MergedConfig::set_label_count(std::uint64_t count) {
  if (label_count() == count) return;
  Json names = Json::object();
  Json ids = Json::object();
  for (std::uint64_t id = 0; id < count; ++id) {
    names[std::to_string(id)] = fmt::format("LABEL_{}", id);
    ids[fmt::format("LABEL_{}", id)] = id;
  }
  set("/id2label", names);
  set("/label2id", ids);
  if (config_.contains("num_labels")) set("/num_labels", count);
}

void MergedConfig::untie(const Strings& flags) {
  for (const std::string& flag : flags) set(flag, false);
  // The two versions of transformers read different ones of these in a composite model.
  for (const std::string owner : {"", "/text_config"}) {
    const std::string flag = owner + "/tie_word_embeddings";
    if (json::find(config_, owner) != nullptr && !contains(flags, flag)) set(flag, false);
  }
}

}  // namespace ckpt_doctor::lora
