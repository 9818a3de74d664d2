#include "formats/gguf/table.hpp"

#include <nlohmann/json.hpp>

#include "formats/json/json.hpp"

namespace ckpt_doctor::gguf {

const Json& model_table() { return json::table("gguf_models.json"); }

bool is_in_table(const char* list, const std::string& name) { return contains(model_table().at(list), Json(name)); }

std::vector<const Json*> parts_of(const std::string& architecture) {
  const Json& table = model_table();
  std::vector<const Json*> parts;
  if (!table.at("architectures").contains(architecture)) return parts;
  for (const Json* names : {&table.at("parts_of_all"), &table.at("architectures").at(architecture)}) {
    for (const Json& name : *names) parts.push_back(&table.at("parts").at(name.get<std::string>()));
  }
  return parts;
}

void compare_keys(const GgufModel& model, const Json& keys, FindingList& findings) {
  for (const auto& entry : keys.items()) {
    const std::string key = model.key(entry.key());
    const std::string& stated = entry.value().get_ref<const std::string&>();
    const std::string type = stated.substr(stated.starts_with('?') ? 1 : 0);
    const GgufValue* value = model.header.find(key);
    if (value == nullptr) {
      if (type == stated) findings.add(Severity::error, model.name(), "{} is absent", key);
    } else if (type == "per-layer" && (value->is_array_of(GgufScalar::u32) || value->is_array_of(GgufScalar::i32))) {
      const auto layers = model.number("*.block_count");
      if (layers && layers != value->count)
        findings.add(Severity::error, model.name(), "{} has {} entries for {}", key, value->count,
                     count_of(*layers, "layer"));
    } else if (const std::string wanted = type == "per-layer" ? "u32" : type; value->type_name() != wanted) {
      Finding& finding =
          findings.add(Severity::error, model.name(), "{} is {}, and must be {}", key, value->type_name(), wanted);
      const auto number = value->is_array || value->type == GgufScalar::boolean ? std::nullopt : value->number();
      // As u32, an id past the tokens would be replaced silently, where llama.cpp now refuses the file.
      const bool is_id = key.ends_with("_token_id") && model.header.tokens;
      if (wanted == "u32" && number && number < (is_id ? model.header.tokens->size() : UINT32_MAX))
        finding.fix = Fix{"store the same number as u32", {edit::SetKey{model.name(), key, std::to_string(*number)}}};
    }
  }
}

}  // namespace ckpt_doctor::gguf
