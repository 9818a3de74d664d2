#include "analysis/loaders/chat_templates.hpp"

#include <nlohmann/json.hpp>

#include "formats/json/json.hpp"

namespace ckpt_doctor {

std::vector<TemplateCopy> template_copies(const Checkpoint& checkpoint) {
  std::vector<TemplateCopy> copies;
  bool has_files = false;
  for (const auto& [name, file] : checkpoint.folder->raw_files) {
    if (part_of(name).value().part != Part::chat_template) continue;
    has_files = true;
    const std::string_view stem = base_name(name).substr(0, base_name(name).rfind('.'));
    if (!file->defect)
      copies.push_back({name, name == template_name ? "default" : std::string(stem), file->bytes.view(), true});
  }
  for (const std::string file : {tokenizer_config_name, "chat_template.json", processor_config_name}) {
    const auto add = [&](const std::string& name, const Json* text) {
      if (text != nullptr && text->is_string())
        copies.push_back(
            {file, name, text->get_ref<const std::string&>(), file != tokenizer_config_name || !has_files});
    };
    const Json* value = json::find(checkpoint.json(file), "/chat_template");
    add("default", value);
    if (value == nullptr || !value->is_structured()) continue;
    for (const auto& item : value->items()) {
      if (value->is_object()) add(item.key(), &item.value());
      if (value->is_array())
        add(json::find_string(item.value(), "/name").value_or(""), json::find(item.value(), "/template"));
    }
  }
  return copies;
}

const TemplateCopy* default_template(const std::vector<TemplateCopy>& copies, std::string_view file) {
  const auto found = std::ranges::find_if(copies, [&](const TemplateCopy& copy) {
    return copy.name == "default" && (file.empty() ? copy.is_read : copy.file == file);
  });
  return found == copies.end() ? nullptr : &*found;
}

}  // namespace ckpt_doctor
