#include "analysis/loaders/sentence_modules.hpp"

#include <map>
#include <nlohmann/json.hpp>

#include "formats/json/json.hpp"
#include "model/names.hpp"

namespace ckpt_doctor {
namespace {

constexpr std::string_view transformer_settings_name = "sentence_bert_config.json";

std::string plain_module_path(std::string_view path) {
  if (path.starts_with("./")) path.remove_prefix(2);
  if (path.ends_with('/') && path.size() > 1) path.remove_suffix(1);
  return std::string(path == "." ? "" : path);
}

}  // namespace

std::string_view SentenceModule::kind() const {
  return type.starts_with("sentence_transformers.") ? last_segment(type) : "";
}

bool SentenceModule::wraps_transformers() const { return type.ends_with("Transformer") || kind() == "CLIPModel"; }

const ModuleNeeds* SentenceModule::needs() const {
  static const auto table = [] {
    const Json& libraries = json::table("libraries.json");
    std::map<std::string, ModuleNeeds, std::less<>> read;
    for (const auto& item : libraries.at("sentence_modules").items())
      read[item.key()] = {json::find_strings(item.value(), "/files"), {json::find_strings(item.value(), "/tensors")}};
    return read;
  }();
  const auto found = table.find(kind());
  return found == table.end() ? nullptr : &found->second;
}

std::vector<SentenceModule> listed_modules(const Checkpoint& checkpoint) {
  const JsonFile* list = checkpoint.json_file(module_list_name);
  if (list == nullptr || !list->value || !list->value->is_array()) return {};
  std::vector<SentenceModule> modules;
  for (const Json& module : *list->value) {
    if (const auto path = json::find_string(module, "/path"))
      modules.push_back({json::find_string(module, "/type").value_or(""), plain_module_path(*path)});
  }
  return modules;
}

std::vector<SentenceModule> routed_modules(const Checkpoint& checkpoint) {
  const Json* types = json::find(checkpoint.json(router_config_name), "/types");
  if (types == nullptr || !types->is_object()) return {};
  std::vector<SentenceModule> modules;
  for (const auto& item : types->items()) {
    if (item.value().is_string()) modules.push_back({item.value().get<std::string>(), plain_module_path(item.key())});
  }
  return modules;
}

std::vector<SentenceModule> all_modules(const Checkpoint& checkpoint) {
  std::vector<SentenceModule> modules = listed_modules(checkpoint);
  for (SentenceModule& module : routed_modules(checkpoint)) modules.push_back(std::move(module));
  return modules;
}

bool only_joins_components(const Checkpoint& checkpoint) {
  const auto is_model_here = [](const SentenceModule& one) { return one.path.empty() && one.wraps_transformers(); };
  return !checkpoint.folder->components.empty() && std::ranges::none_of(listed_modules(checkpoint), is_model_here);
}

bool is_loaded_without_head(const Checkpoint& checkpoint) {
  const std::vector<SentenceModule> modules = listed_modules(checkpoint);
  const auto task = json::find_string(checkpoint.json(transformer_settings_name), "/transformer_task");
  return modules.size() > 1 && modules[0].path.empty() && modules[0].type.ends_with(".Transformer") &&
         task.value_or("feature-extraction") == "feature-extraction";
}

bool embeds_with_pooler(const Checkpoint& checkpoint) {
  const Json* inputs = json::find(checkpoint.json(transformer_settings_name), "/modality_config");
  return inputs != nullptr && std::ranges::any_of(*inputs, [](const Json& input) {
           return json::find_string(input, "/method_output_name") == "pooler_output";
         });
}

}  // namespace ckpt_doctor
