#include "analysis/lora/peft_table.hpp"

#include <nlohmann/json.hpp>

#include "formats/json/json.hpp"

namespace ckpt_doctor::lora {

const PeftTable& peft_table() {
  static const PeftTable table = [] {
    const Json& all = json::table("peft.json");
    const auto list = [&](const char* key) { return all.at(key).get<Strings>(); };
    PeftTable read{list("types"),
                   {},
                   {list("classes_with_new_head")},
                   list("heads"),
                   list("merged_fields"),
                   list("plain_initialisations"),
                   list("variant_fields"),
                   list("conv1d_modules"),
                   list("transposed_experts")};
    for (const auto& task : all.at("tasks").items())
      read.tasks[task.key()] = {{json::find_strings(task.value(), "/classes")},
                                task.value().value("has_new_head", false)};
    return read;
  }();
  return table;
}

}  // namespace ckpt_doctor::lora
