#include "analysis/loaders/module_names.hpp"

#include "analysis/loaders/name_tables.hpp"
#include "model/names.hpp"

namespace ckpt_doctor {
namespace {

bool is_lora_segment(std::string_view segment) {
  return is_one_of(segment, {"lora_A", "lora_B", "lora_embedding_A", "lora_embedding_B", "lora_magnitude_vector"});
}

}  // namespace

std::string without_wrappers(std::string_view name, Unwrapping how) {
  const NameTables& tables = name_tables();
  std::string kept;
  kept.reserve(name.size());
  // The last segment is the parameter itself, whatever it is called.
  for (std::size_t dot = name.find('.'); dot != std::string_view::npos;
       name.remove_prefix(dot + 1), dot = name.find('.')) {
    const std::string_view segment = name.substr(0, dot);
    const bool takes_doubtful = how == Unwrapping::everywhere || (how == Unwrapping::leading && kept.empty());
    if (contains(tables.certain_wrappers, segment) || (takes_doubtful && contains(tables.possible_wrappers, segment)))
      continue;
    kept.append(name.substr(0, dot + 1));
    if (how == Unwrapping::everywhere ? ends_with_segments(kept, peft_prefix)
                                      : how == Unwrapping::leading && kept == peft_prefix)
      kept.resize(kept.size() - peft_prefix.size());
  }
  kept.append(name);
  return kept;
}

bool may_be_wrapped(std::string_view name) {
  const NameTables& tables = name_tables();
  for (std::size_t dot = name.find('.'); dot != std::string_view::npos; dot = name.find('.')) {
    const std::string_view segment = name.substr(0, dot);
    if (segment == "base_model" || contains(tables.certain_wrappers, segment) ||
        contains(tables.possible_wrappers, segment))
      return true;
    name.remove_prefix(dot + 1);
  }
  return false;
}

bool is_embedding_or_head(std::string_view name) {
  std::string_view module = owner_of(name);
  while (is_one_of(last_segment(module), {"base_layer", "token_adapter", "original_module"})) module = owner_of(module);
  return is_one_of(last_segment(name), {"weight", "bias"}) &&
         (is_one_of(last_segment(module), {"lm_head", "embed_out"}) ||
          name_tables().is_embedding(std::string(module) + ".weight"));
}

bool is_lora_tensor(std::string_view name) {
  if (!has(name, "lora_")) return false;
  const auto segments = split(name, '.');
  return std::ranges::any_of(segments, is_lora_segment);
}

std::string saved_adapter_name(std::string_view name) {
  // A doubtful segment after PEFT's prefix belongs to the base model, so only those before it go.
  std::string bare = without_wrappers(name, Unwrapping::certain);
  const std::size_t prefix = bare.find(peft_prefix);
  if (prefix != std::string::npos && without_wrappers(bare.substr(0, prefix) + "x", Unwrapping::leading) == "x")
    bare.erase(0, prefix);
  if (bare.starts_with(peft_prefix)) bare.erase(0, peft_prefix.size());

  const auto segments = split(bare, '.');
  Strings kept;
  for (std::size_t i = 0; i < segments.size(); ++i) {
    if (segments[i] == "modules_to_save" && i + 2 < segments.size()) {
      ++i;
      continue;
    }
    kept.emplace_back(segments[i]);
    if (segments[i] == "trainable_tokens_delta") break;  // only an adapter's name can follow
    if (!is_lora_segment(segments[i])) continue;
    const bool has_parameter = is_one_of(segments[i], {"lora_A", "lora_B"});
    if (i + 1 < segments.size() && !is_one_of(segments[i + 1], {"weight", "bias"}))
      i += has_parameter ? 1 : segments.size();
  }
  return std::string(peft_prefix) + join(kept, ".");
}

}  // namespace ckpt_doctor
