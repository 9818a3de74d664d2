#include "formats/gguf/table.hpp"

#include <nlohmann/json.hpp>

#include "formats/json/json.hpp"

namespace ckpt_doctor::gguf {

const Json& model_table() {
  static const Json table = json::table("gguf_models.json");
  return table;
}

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

Strings faults_of_keys(const GgufModel& model, const Json& keys) {
  Strings faults;
  for (const auto& entry : keys.items()) {
    const std::string key = model.key(entry.key());
    const std::string& stated = entry.value().get_ref<const std::string&>();
    const std::string type = stated.substr(stated.starts_with('?') ? 1 : 0);
    const GgufValue* value = model.header.find(key);
    if (value == nullptr) {
      if (type == stated) faults.push_back(key + " is absent");
    } else if (type == "per-layer" && (value->is_array_of(GgufScalar::u32) || value->is_array_of(GgufScalar::i32))) {
      const auto layers = model.number("*.block_count");
      if (layers && layers != value->count)
        faults.push_back(fmt::format("{} has {} entries for {}", key, value->count, count_of(*layers, "layer")));
    } else if (const std::string wanted = type == "per-layer" ? "u32" : type; value->type_name() != wanted) {
      faults.push_back(fmt::format("{} is {}, and must be {}", key, value->type_name(), wanted));
    }
  }
  return faults;
}

}  // namespace ckpt_doctor::gguf
