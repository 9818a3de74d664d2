#include "ranks/peft_run.hpp"

#include <algorithm>
#include <nlohmann/json.hpp>
#include <set>

#include "analysis/loaders/module_names.hpp"
#include "analysis/loaders/name_tables.hpp"
#include "base/wording.hpp"
#include "formats/json/json.hpp"
#include "model/names.hpp"
#include "ranks/adalora.hpp"

namespace ckpt_doctor {
namespace {

// In memory, each of these attributes holds one entry for each adapter, under the adapter's name.
bool is_adapter_attribute(std::string_view segment) {
  const auto& types = name_tables().adapter_types;
  return is_one_of(segment, {"modules_to_save", "trainable_tokens_delta"}) ||
         std::any_of(types.begin(), types.end(), [&](const auto& type) { return segment.starts_with(type.second); });
}

// "default" for `q_proj.lora_A.default.weight`; empty for a tensor of the base, and for a name as PEFT saves it.
std::string_view adapter_of(std::string_view name) {
  const auto segments = split(name, '.');
  for (std::size_t i = 0; i + 1 < segments.size(); ++i) {
    const bool is_parameter = i + 2 == segments.size() && is_one_of(segments[i + 1], {"weight", "bias"});
    if (is_adapter_attribute(segments[i]) && !is_parameter) return segments[i + 1];
  }
  return "";
}

std::string without_training_wrappers(std::string_view name) {
  std::string bare = without_wrappers(name, Unwrapping::certain);
  while (contains(name_tables().possible_wrappers, first_segment(bare)) && has(bare, "."))
    bare.erase(0, bare.find('.') + 1);
  return bare;
}

std::string without_segments(std::string name, const std::string& segments) {
  const std::size_t start = (name + '.').rfind('.' + segments + '.');
  return start == std::string::npos ? name : name.erase(start, segments.size() + 1);
}

// Picks the adapter out of a wrapped model's whole state dict.
class AdapterPicker {
 public:
  AdapterPicker(Assembly& assembly, const Checkpoint& checkpoint)
      : assembly_(assembly),
        checkpoint_(checkpoint),
        written_(json::parsed(assembly.distribution.adapter_config)),
        settings_(written_.value ? *written_.value : checkpoint.adapter_config()) {
    for (const std::string& name : assembly.trainable) trainable_.insert(without_training_wrappers(name));
    for (const Tensor& tensor : assembly.tensors) {
      if (!adapter_of(tensor.name).empty()) adapters_.emplace(adapter_of(tensor.name));
      trains_tokens_ = trains_tokens_ || has(tensor.name, ".trainable_tokens_delta");
    }
  }

  void pick() {
    Distribution& distribution = assembly_.distribution;
    if (distribution.refusal.empty()) refuse(obstacle());
    if (!distribution.refusal.empty()) return;
    adapter_ = adapters_.size() == 1 ? *adapters_.begin() : "default";
    if (adapters_.size() > 1)
      distribution.guesses.push_back(
          fmt::format("of the adapters {}, the one wanted is default", listing({adapters_.begin(), adapters_.end()})));
    find_saved_embeddings();
    note_unknown_biases();

    std::vector<Tensor> kept;
    for (Tensor& tensor : assembly_.tensors) {
      const Strings names = saved_names(tensor);
      if (names.empty()) distribution.left_behind.emplace_back(tensor.name);
      if (names.empty() && is_base_embedding(tensor.name)) distribution.frozen_embeddings.tensors.push_back(tensor);
      const bool is_uncast = contains(distribution.kept_in_float32, tensor.name);
      for (const std::string& name : names) {
        kept.emplace_back(tensor).name = name;
        if (is_uncast) distribution.kept_in_float32.push_back(name);
      }
    }
    assembly_.tensors = std::move(kept);
    prune();
    std::erase_if(distribution.absent_tensors, [&](const std::string& name) {
      const bool is_of_base = adapter_of(name) != adapter_ && !is_saved_embedding(name);
      if (is_of_base) distribution.left_behind.push_back(name);
      if (is_of_base && is_base_embedding(name)) distribution.frozen_embeddings.absent.push_back(name);
      return is_of_base;
    });
  }

 private:
  void refuse(const std::string& reason) {
    if (reason.empty()) return;
    assembly_.distribution.refusal = reason;
    assembly_.distribution.advice = "load it into the same PEFT model, and call save_pretrained";
  }

  void prune() {
    const Json* ranks = json::find(settings_, "/rank_pattern");
    if (ranks == nullptr || json::find_string(settings_, "/peft_type") != "ADALORA") return;
    try {
      refuse(prune_ranks(assembly_.tensors, *ranks));
    } catch (const DataFault& fault) {
      refuse(fmt::format("its singular values cannot be read: {}", fault.what()));
    } catch (const ReadError& error) {
      refuse(fmt::format("its singular values cannot be read: {}", error.what()));
    }
  }

  [[nodiscard]] std::string obstacle() const {
    const std::string type = json::find_string(settings_, "/peft_type").value_or("LORA");
    if (!name_tables().adapter_types.contains(type) || adapters_.empty())
      return fmt::format("it holds the whole model, and only PEFT knows which tensors make up a {} adapter", type);
    if (adapters_.size() > 1 && !adapters_.contains("default"))
      return fmt::format("it holds the adapters {}", listing({adapters_.begin(), adapters_.end()}));
    for (const Tensor& tensor : assembly_.tensors) {
      if (tensor.name.starts_with("prompt_encoder.") && !ends_with_segments(tensor.name, "embedding.weight"))
        return "PEFT saves the output of this prompt encoder, which has to be computed";
    }
    return "";
  }

  // PEFT saves the base's embeddings when they are targets, and when they were resized.
  void find_saved_embeddings() {
    std::uint64_t rows = 0;
    for (const Tensor& tensor : assembly_.tensors) {
      const std::size_t attribute = tensor.name.find(".lora_");
      if (attribute != std::string::npos && adapter_of(tensor.name) == adapter_ && !trains_tokens_ &&
          is_one_of(last_segment(std::string_view(tensor.name).substr(0, attribute)), {"embed_tokens", "lm_head"}))
        are_embeddings_targets_ = true;
      if (is_embedding_or_head(tensor.name) && tensor.shape().size() == 2) rows = std::max(rows, tensor.shape()[0]);
    }
    // Such a trainer adapts the base as it is.
    if (are_embeddings_targets_ || rows == 0 || written_.value) return;
    const auto are_saved = has_peft_saved_embeddings();
    are_embeddings_resized_ = are_saved == true;
    if (!are_embeddings_resized_)
      assembly_.distribution.frozen_embeddings = {.rows = rows, .has_peft_left_them_out = are_saved.has_value()};
  }

  [[nodiscard]] std::optional<bool> has_peft_saved_embeddings() const {
    // Under ZeRO-3, PEFT's own save has the right names even where it has no values.
    const WeightSet* own = checkpoint_.find(Library::peft, Format::safetensors, Layout::single);
    if (own == nullptr || own->tensors().empty()) return std::nullopt;
    const auto saved = own->tensors();
    return std::any_of(saved.begin(), saved.end(), [&](const Tensor* tensor) {
      const auto has_that_name = [&](const Tensor& stored) { return stored.name == tensor->name; };
      return is_embedding_or_head(tensor->name) &&
             std::any_of(assembly_.tensors.begin(), assembly_.tensors.end(), has_that_name);
    });
  }

  void note_unknown_biases() {
    const auto is_base_bias = [](const Tensor& tensor) {
      return tensor.name.ends_with(".bias") && adapter_of(tensor.name).empty();
    };
    if (settings_.empty() && trainable_.empty() &&
        std::any_of(assembly_.tensors.begin(), assembly_.tensors.end(), is_base_bias))
      assembly_.distribution.guesses.emplace_back(
          "the base model's biases were not trained, which only adapter_config.json would tell");
  }

  static bool is_base_embedding(std::string_view name) {
    return is_embedding_or_head(name) && name.starts_with("base_model.") && adapter_of(name).empty();
  }

  [[nodiscard]] bool is_saved_embedding(std::string_view name) const {
    if (!is_base_embedding(name)) return false;
    return are_embeddings_resized_ || (are_embeddings_targets_ && has(name, ".base_layer."));
  }

  [[nodiscard]] bool is_saved_bias(std::string_view name) const {
    const std::string mode = json::find_string(settings_, "/bias").value_or("none");
    return (mode == "all" && name.ends_with(".bias")) ||
           (mode.ends_with("_only") && name.ends_with(".base_layer.bias"));
  }

  // A head that is tied to the embedding shares its trained rows, which PEFT saves once.
  [[nodiscard]] bool repeats_trained_tokens(const Tensor& tensor) const {
    if (!has(tensor.name, ".trainable_tokens_delta.")) return false;
    const Json* indices = json::find(settings_, "/trainable_token_indices");
    const bool head_has_its_own = indices != nullptr && indices->is_object() && indices->contains("lm_head");
    return has(tensor.name, ".tied_adapter.") || (has(tensor.name, ".lm_head.") && !head_has_its_own);
  }

  [[nodiscard]] Strings saved_names(const Tensor& tensor) const {
    const std::string name = tensor.name.str();
    if (adapter_of(name).empty()) {
      const bool is_saved = is_saved_bias(name) || is_saved_embedding(name) || trainable_.contains(name);
      return is_saved ? Strings{name} : Strings();
    }
    if (adapter_of(name) != adapter_ || repeats_trained_tokens(tensor)) return {};
    if (name.starts_with("prompt_encoder.")) return {"prompt_embeddings"};
    if (has(name, ".modules_to_save.")) {
      Strings names{without_segments(name, "modules_to_save." + adapter_)};
      // With all biases, PEFT saves this one a second time, under a name that it never loads.
      if (is_saved_bias(name))
        names.push_back(last_segment(owner_of(name)) == adapter_ ? without_segments(name, adapter_) : name);
      return names;
    }
    if (has(name, ".lora_magnitude_vector.")) return {name.substr(0, name.rfind("." + adapter_))};
    return {without_segments(name, adapter_)};
  }

  Assembly& assembly_;
  const Checkpoint& checkpoint_;
  JsonFile written_;  // by the repair, for a trainer that saves no adapter_config.json
  const Json& settings_;
  std::set<std::string> trainable_;
  std::set<std::string, std::less<>> adapters_;
  std::string adapter_;
  bool trains_tokens_ = false;
  bool are_embeddings_targets_ = false;
  bool are_embeddings_resized_ = false;
};

bool shows_whole_model(const Tensor& tensor) {
  return !adapter_of(tensor.name).empty() || contains(split(tensor.name, '.'), "default") ||
         (tensor.name.ends_with(".base_layer.weight") && !is_embedding_or_head(tensor.name));
}

}  // namespace

bool is_adapter_parameter(std::string_view name) {
  const std::string bare = without_training_wrappers(name);
  const auto segments = split(bare, '.');
  return (has(bare, peft_prefix) && std::any_of(segments.begin(), segments.end(), is_adapter_attribute)) ||
         (segments[0] == "prompt_encoder" && ends_with_segments(bare, "embedding.weight"));
}

bool is_peft_run(const Assembly& assembly, const Checkpoint& checkpoint) {
  const bool has_config = checkpoint.describes(Library::peft);
  return std::any_of(assembly.tensors.begin(), assembly.tensors.end(), [&](const Tensor& tensor) {
    return is_adapter_parameter(tensor.name) ||
           (has_config && (has(tensor.name, "base_model.") || tensor.name == "prompt_embeddings"));
  });
}

void keep_adapter(Assembly& assembly, const Checkpoint& checkpoint) {
  Distribution& distribution = assembly.distribution;
  for (Tensor& tensor : assembly.tensors) tensor.name = without_training_wrappers(tensor.name);
  for (Strings* names : {&distribution.absent_tensors, &distribution.kept_in_float32}) {
    for (std::string& name : *names) name = without_training_wrappers(name);
  }
  // Trainer's sharded FSDP save has already been through get_peft_model_state_dict.
  if (!assembly.trainable.empty() || std::any_of(assembly.tensors.begin(), assembly.tensors.end(), shows_whole_model))
    AdapterPicker(assembly, checkpoint).pick();
}

}  // namespace ckpt_doctor
