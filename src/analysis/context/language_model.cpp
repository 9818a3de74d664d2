#include "analysis/context/language_model.hpp"

#include <nlohmann/json.hpp>

#include "analysis/architecture/audit.hpp"
#include "analysis/loaders/name_tables.hpp"
#include "formats/json/json.hpp"

namespace ckpt_doctor::rules {
namespace {

// The records of the type at a level of the config, from each current release that has it.
std::vector<Traits> traits_at(const Context& context, const std::string& level) {
  const std::string name = type_named_in(context.checkpoint.config(), level);
  std::vector<Traits> found;
  for (const Release release : {Release::v4_57, Release::v5_27}) {
    if (auto type = model_type(release, name)) found.push_back(std::move(*type));
  }
  return found;
}

}  // namespace

std::optional<Traits> type_traits(const Context& context) {
  const std::string name = type_named_in(context.checkpoint.config());
  const auto older = model_type(Release::v4_57, name);
  const auto newer = model_type(Release::v5_27, name);
  return newer && (!older || writer_version(context) == Version::transformers5) ? newer : older;
}

bool generates_text(const Context& context) {
  if (context.checkpoint.folder->is_component || context.checkpoint.json_files.contains(module_list_name)) return false;
  const std::string name = class_named_in(context.checkpoint.config());
  // Musicgen's tokens are sounds, and its tokenizer is only for the prompt.
  if (is_listed(Release::v5_27, "no-text", name)) return false;
  const auto type = type_traits(context);
  return (type && contains(type->cells("generators"), name)) || name.ends_with("ForCausalLM");
}

bool is_known_generator(const Context& context) {
  const auto type = type_traits(context);
  return type && contains(type->cells("generators"), class_named_in(context.checkpoint.config())) &&
         !architecture::names_remote_model(context.checkpoint.config());
}

bool has_own_generate(const Context& context) {
  const std::string name = class_named_in(context.checkpoint.config());
  return is_listed(Release::v4_57, "own-generate", name) || is_listed(Release::v5_27, "own-generate", name);
}

bool model_ignores(const Context& context, std::string_view key) {
  const Json& config = context.checkpoint.config();
  const auto ignores = [&](const Traits& type) { return contains(type.cells("ignores"), key); };
  const std::vector<Traits> outer = traits_at(context, "");
  // A part without a record of its own is defined in the same file as the whole.
  return !outer.empty() && !architecture::names_remote_model(config) && std::ranges::all_of(outer, ignores) &&
         std::ranges::all_of(traits_at(context, decoder_pointer(config)), ignores);
}

const Tensor* embedding_of(const Context& context) {
  const WeightSet* model = context.model();
  if (model == nullptr) return nullptr;
  // The name decides between equals, because a plan lists its tensors in another order than the file that it writes.
  const auto order = [](const Tensor* tensor) { return std::pair(tensor->shape()[0], std::string_view(tensor->name)); };
  const Tensor* largest = nullptr;
  for (const Tensor* tensor : context.tensors(*model).all()) {
    if (tensor->shape().size() == 2 && (largest == nullptr || order(tensor) > order(largest)) &&
        name_tables().is_embedding(tensor->name))
      largest = tensor;
  }
  return largest;
}

std::string generation_source(const Context& context) {
  const JsonFile* file = context.checkpoint.json_file(generation_config_name);
  return file != nullptr && file->value && file->value->is_object() ? file->name : config_name();
}

std::string decoder_pointer(const Json& config) {
  for (const char* pointer : {"/decoder", "/generator", "/text_config"}) {
    if (const Json* part = json::find(config, pointer); part != nullptr && part->is_object()) return pointer;
  }
  return "";
}

std::string setting_pointer(const Context& context, const std::string& file, std::string_view key) {
  const Json& content = context.checkpoint.json(file);
  const std::string outer = fmt::format("/{}", key);
  const std::string nested = decoder_pointer(content) + outer;
  return json::find(content, outer) == nullptr && json::find(content, nested) != nullptr ? nested : outer;
}

const Json* setting(const Context& context, const std::string& file, std::string_view key) {
  return json::find(context.checkpoint.json(file), setting_pointer(context, file, key));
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
