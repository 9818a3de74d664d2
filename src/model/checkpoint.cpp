#include "ckpt_doctor/model/checkpoint.hpp"

#include <algorithm>
#include <nlohmann/json.hpp>

namespace ckpt_doctor {

const JsonFile* Checkpoint::json_file(std::string_view name) const {
  for (const JsonFile& file : json_files) {
    if (file.name == name) return &file;
  }
  return nullptr;
}

const Json& Checkpoint::json(std::string_view name) const {
  static const Json empty = Json::object();
  const JsonFile* file = json_file(name);
  return file != nullptr && file->value && file->value->is_object() ? *file->value : empty;
}

bool Checkpoint::describes_transformers_model() const {
  return config().contains("model_type") || config().contains("architectures");
}

bool Checkpoint::describes_diffusers_model() const { return config().contains("_class_name"); }

bool Checkpoint::describes_peft_adapter() const {
  const Json& settings = json("adapter_config.json");
  const auto has_any = [&](std::initializer_list<const char*> keys) {
    return std::any_of(keys.begin(), keys.end(), [&](const char* key) { return settings.contains(key); });
  };
  return json_file("adapter_config.json") != nullptr &&
         (settings.empty() || has_any({"peft_type", "base_model_name_or_path", "target_modules", "r"}));
}

bool Checkpoint::expects_weights() const {
  return describes_transformers_model() || describes_diffusers_model() || describes_peft_adapter();
}

std::vector<const WeightSet*> Checkpoint::candidates(Family family) const {
  std::vector<const WeightSet*> found;
  for (const WeightSet& set : sets) {
    if (set.family == family && set.variant.empty() && set.layout != Layout::distributed) found.push_back(&set);
  }
  return found;
}

const WeightSet* Checkpoint::find(Family family, Encoding encoding, Layout layout) const {
  for (const WeightSet* set : candidates(family)) {
    if (set->encoding == encoding && set->layout == layout) return set;
  }
  return nullptr;
}

}  // namespace ckpt_doctor
