#include "api/succession.hpp"

#include <nlohmann/json.hpp>

#include "analysis/loaders/chat_templates.hpp"

namespace ckpt_doctor {
namespace {

std::string unsplit_name(const std::string& name) {
  const auto split = parse_split_name(name);
  return split ? split->stem + ".gguf" : name;
}

const WeightSet* whole_set_in(const Checkpoint& sent, Library library, const std::string& variant = "") {
  const auto found = std::find_if(sent.sets.begin(), sent.sets.end(), [&](const WeightSet& set) {
    return set.library == library && set.variant == variant && set.is_intact() &&
           (set.layout == Layout::single || set.layout == Layout::indexed);
  });
  return found == sent.sets.end() ? nullptr : &*found;
}

// The uploaded weights that would be loaded in place of a file.
const WeightSet* successor_of(const Checkpoint& sent, const std::string& name) {
  if (is_self_contained_name(name)) {
    const auto found = std::find_if(sent.self_contained.begin(), sent.self_contained.end(), [&](const WeightSet& set) {
      return set.is_intact() && unsplit_name(set.name()) == unsplit_name(name);
    });
    return found == sent.self_contained.end() ? nullptr : &*found;
  }
  const auto old = parse_weight_name(name);
  if (const WeightSet* set = old ? whole_set_in(sent, old->library, old->variant) : nullptr) return set;
  // Some loaders would take these in place of a full model, or along with it.
  const bool is_rival = old ? old->library == Library::peft || old->library == Library::mistral
                            : name == config_name(Library::peft) || is_file_of(Part::quantization, name);
  return is_rival ? whole_set_in(sent, Library::transformers) : nullptr;
}

bool has_whole_tokenizer(const Checkpoint& sent) {
  const auto is_vocabulary = [](const std::string& name) {
    return is_one_of(name, {tokenizer_name, "tokenizer.model", "vocab.json", "vocab.txt"});
  };
  return contains(sent.folder->entries, tokenizer_config_name) &&
         std::ranges::any_of(sent.folder->entries, is_vocabulary);
}

bool has_sole_template(const Succession& folder, const std::string& file) {
  Strings names;
  for (const TemplateCopy& copy : template_copies(folder.result)) {
    if (copy.file == file) names.push_back(copy.name);
  }
  // One that cannot be read may still be mended.
  if (names.empty() && is_file_of(Part::chat_template, file)) names.emplace_back("default");
  // A processor does not look in the tokenizer's settings.
  const bool serves_processor = folder.result.has(Part::processor) && file != tokenizer_config_name;
  for (const TemplateCopy& copy : template_copies(folder.sent)) {
    if (copy.is_read && has(copy.text, "{") && !(serves_processor && copy.file == tokenizer_config_name))
      std::erase(names, copy.name);
  }
  return !names.empty();
}

// A merged model does not give its adapter back.
bool has_sole_adapter(const Succession& folder, const std::string& file) {
  if (file == config_name(Library::peft)) return !folder.result.candidates(Library::peft).empty();
  const auto old = parse_weight_name(file);
  return old && old->library == Library::peft && whole_set_in(folder.sent, Library::peft, old->variant) == nullptr;
}

bool needs_quantization_file(const Checkpoint& sent) {
  const WeightSet* weights = whole_set_in(sent, Library::transformers);
  const auto is_packed = [](const Tensor* tensor) {
    return !is_plain_float(tensor->dtype) && tensor->dtype != DType::i64 && tensor->shape().size() == 2;
  };
  return weights != nullptr && std::ranges::any_of(weights->tensors(), is_packed) && !sent.has(Part::quantization) &&
         !sent.config().contains("quantization_config");
}

}  // namespace

bool Succession::outdates(const std::string& name) const {
  if (is_file_of(Part::chat_template, name)) return has_whole_tokenizer(sent) || sent.has(Part::chat_template);
  return is_file_of(Part::tokenizer, name) ? has_whole_tokenizer(sent) : successor_of(sent, name) != nullptr;
}

std::string Succession::sole_content_of(const std::string& name) const {
  if (has_sole_template(*this, name)) return "chat template";
  if (has_sole_adapter(*this, name)) return "adapter";
  return is_file_of(Part::quantization, name) && needs_quantization_file(sent) ? "quantization settings" : "";
}

bool Succession::is_of_larger_set(const std::string& name) const {
  const WeightSet* successor = successor_of(sent, name);
  const auto is_larger = [&](const WeightSet& set) {
    return set.holds_file(name) && set.tensors().size() > successor->tensors().size();
  };
  return successor != nullptr &&
         (std::ranges::any_of(result.sets, is_larger) || std::ranges::any_of(result.self_contained, is_larger));
}

}  // namespace ckpt_doctor
