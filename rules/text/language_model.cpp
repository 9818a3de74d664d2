#include "rules/text/language_model.hpp"

#include <nlohmann/json.hpp>

#include "formats/json.hpp"
#include "loaders/name_tables.hpp"

namespace ckpt_doctor::rules {

std::optional<Traits> type_traits(const Context& context) {
  const std::string name = json::find_string(context.checkpoint.config(), "/model_type").value_or("");
  const auto older = model_type(Release::v4_57, name);
  const auto newer = model_type(Release::v5_27, name);
  return newer && (!older || writer_version(context) == Version::transformers5) ? newer : older;
}

bool generates_text(const Context& context) {
  if (context.checkpoint.is_component || context.checkpoint.json_files.contains(module_list_name)) return false;
  const std::string name = json::find_string(context.checkpoint.config(), "/architectures/0").value_or("");
  const auto type = type_traits(context);
  return (type && contains(type->cells("generators"), name)) || name.ends_with("ForCausalLM");
}

const Tensor* embedding_of(const Context& context) {
  const WeightSet* model = context.model();
  if (model == nullptr) return nullptr;
  const Tensor* largest = nullptr;
  for (const Tensor* tensor : context.tensors(*model).all()) {
    if (tensor->shape.size() == 2 && (largest == nullptr || tensor->shape[0] > largest->shape[0]) &&
        name_tables().is_embedding(tensor->name))
      largest = tensor;
  }
  return largest;
}

std::string generation_source(const Context& context) {
  const JsonFile* file = context.checkpoint.json_file(generation_config_name);
  return file != nullptr && file->value && file->value->is_object() ? file->name : config_name();
}

std::string setting_pointer(const Context& context, const std::string& file, std::string_view key) {
  const Json& content = context.checkpoint.json(file);
  const std::string outer = fmt::format("/{}", key);
  const bool is_nested =
      json::find(content, outer) == nullptr && json::find(content, "/text_config" + outer) != nullptr;
  return is_nested ? "/text_config" + outer : outer;
}

const Json* setting(const Context& context, const std::string& file, std::string_view key) {
  return json::find(context.checkpoint.json(file), setting_pointer(context, file, key));
}

std::vector<std::uint64_t> ids_in(const Json* value) {
  std::vector<std::uint64_t> ids;
  if (value == nullptr) return ids;
  for (const Json& item : *value) {  // a number is a range of itself
    if (item.is_number_unsigned()) ids.push_back(item.get<std::uint64_t>());
  }
  return ids;
}

bool is_media_placeholder(const AddedToken& token) {
  const std::string text = lower_case(token.text);
  return text.starts_with('<') && (has(text, "image") || has(text, "video") || has(text, "audio"));
}

std::string token_label(const Tokenizer& tokenizer, std::uint64_t id) {
  const auto text = tokenizer.text_of(id);
  return text ? fmt::format("{} ({})", text->substr(0, 40), id) : std::to_string(id);
}

}  // namespace ckpt_doctor::rules
