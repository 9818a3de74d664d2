// What llama.cpp takes from a GGUF file to build a prompt and to end an answer.

#include "formats/gguf/model.hpp"
#include "formats/gguf/table.hpp"

namespace ckpt_doctor::gguf {
namespace {

constexpr std::string_view template_key = "tokenizer.chat_template";
constexpr std::string_view token_prefix = "tokenizer.ggml.";
constexpr const char* eos_key = "tokenizer.ggml.eos_token_id";
constexpr const char* types_key = "tokenizer.ggml.token_type";

}  // namespace

bool GgufModel::splits(std::uint64_t token) const {
  constexpr std::uint64_t normal = 1;
  const std::string text = tokenizer_.text_of(token).value_or("");
  // llama.cpp gives the stop tokens that it knows their type by itself.
  const bool is_retyped = is_in_table("stop_spellings", text) || has(text, "fim") ||
                          is_one_of(text, {"<|channel|>", "<|message|>", "<|start|>", "<|constrain|>"});
  const GgufValue* types = header.find(types_key);
  return !is_retyped && (types == nullptr || types->number(token) == normal);
}

std::optional<Edit> GgufModel::keeping_whole(const std::vector<std::uint64_t>& tokens) const {
  constexpr std::uint64_t control = 3;
  const GgufValue* types = header.find(types_key);
  if (types == nullptr || !types->is_array_of(GgufScalar::i32) || types->count < header.tokens->size())
    return std::nullopt;
  Json edited = Json::array();
  for (std::uint64_t id = 0; id < types->count; ++id) {
    const auto type = contains(tokens, id) ? control : types->number(id);
    if (!type) return std::nullopt;
    edited.push_back(*type);
  }
  return edit::SetKey{name(), types_key, edited.dump()};
}

std::vector<TemplateCopy> GgufModel::templates() const {
  std::vector<TemplateCopy> copies;
  for (const auto& [place, value] : header.keys) {
    if (weights == nullptr || !value.is(GgufScalar::string) || !place.starts_with(template_key)) continue;
    const bool is_default = place == template_key;
    copies.push_back(
        {name(), is_default ? "default" : place.substr(template_key.size() + 1), value.bytes, is_default, place});
  }
  return copies;
}

std::vector<TokenId> GgufModel::token_ids() const {
  std::vector<TokenId> ids;
  if (weights == nullptr || !header.tokens) return ids;
  for (const auto& [place, value] : header.keys) {
    const auto id = place.starts_with(token_prefix) && place.ends_with("_token_id") ? value.number() : std::nullopt;
    // Converters have written -1 for a token that the model does not have.
    if (!id || (id == UINT32_MAX && place != eos_key)) continue;
    const std::string role(place, token_prefix.size(),
                           place.size() - token_prefix.size() - std::string_view("_id").size());
    ids.push_back({role == "padding_token" ? "pad_token" : role, name(), place, *id,
                   place == eos_key ? Severity::error : Severity::warning,
                   "llama.cpp only warns, and takes its default id."});
  }
  return ids;
}

std::optional<Stops> GgufModel::stops() const {
  if (weights == nullptr || number("*.pooling_type") > 0 || number("*.attention.causal") == 0) return std::nullopt;
  const bool is_bpe = header.text("tokenizer.ggml.model") == "gpt2";
  const std::uint64_t eos = header.number(eos_key).value_or(is_bpe ? 11 : 2);  // llama.cpp's defaults
  Stops found{name(), loader, {eos}};
  if (is_bpe && header.find(eos_key) == nullptr) found.unstated_eos = {"eos_token", name(), eos_key, eos};
  for (const char* place : {"tokenizer.ggml.eom_token_id", "tokenizer.ggml.eot_token_id"}) {
    if (const auto id = header.number(place)) found.ids.push_back(*id);
    if (header.find(place) == nullptr) found.spare_key = place;
  }
  Strings spellings = model_table().at("stop_spellings");
  if (header.text("tokenizer.ggml.pre") == "flint") spellings.insert(spellings.end(), {"<|user|>", "<|observation|>"});
  // In the format of gpt-oss, this one ends only a part of an answer.
  if (tokenizer_.id_of("<|return|>") && tokenizer_.id_of("<|call|>")) std::erase(spellings, "<|end|>");
  for (const std::string& text : spellings) {
    if (const auto id = tokenizer_.id_of(text)) found.spelled.push_back(*id);
  }
  found.ids.insert(found.ids.end(), found.spelled.begin(), found.spelled.end());
  found.is_eos_in_prompts =
      header.number("tokenizer.ggml.add_eos_token") > 0 || has(header.text(template_key).value_or(""), "eos_token");
  return found;
}

}  // namespace ckpt_doctor::gguf
