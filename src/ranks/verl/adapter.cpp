#include "ranks/verl/adapter.hpp"

#include <nlohmann/json.hpp>
#include <set>

#include "analysis/loaders/module_names.hpp"
#include "formats/json/json.hpp"
#include "model/names.hpp"
#include "ranks/peft_run.hpp"

namespace ckpt_doctor::verl {
namespace {

// Short names where they match the same modules, which only a save that holds the frozen base can show.
std::set<std::string> target_modules_of(const std::vector<Tensor>& tensors) {
  std::set<std::string> adapted;
  std::set<std::string> kinds;
  std::set<std::string_view> frozen_kinds;
  for (const Tensor& tensor : tensors) {
    const std::size_t start = tensor.name.find(peft_prefix);
    const std::size_t end = tensor.name.find(".lora_");
    if (end == std::string::npos || start == std::string::npos || start + peft_prefix.size() > end) {
      frozen_kinds.insert(last_segment(owner_of(tensor.name)));
      continue;
    }
    const std::string_view module = tensor.name.substr(start + peft_prefix.size(), end - start - peft_prefix.size());
    adapted.emplace(module);
    kinds.emplace(last_segment(module));
  }
  const auto is_also_frozen = [&](const std::string& kind) { return frozen_kinds.contains(kind); };
  return frozen_kinds.empty() || std::ranges::any_of(kinds, is_also_frozen) ? adapted : kinds;
}

// lora_train_meta.json would not record these.
bool is_more_than_plain_lora(const Tensor& tensor) {
  return has(tensor.name, "lora_magnitude_vector") || has(tensor.name, ".modules_to_save.") ||
         (has(tensor.name, ".lora_") && (has(tensor.name, ".base_layer.") || has(tensor.name, ".experts.lora_")));
}

}  // namespace

void describe_adapter(FolderReader& reader, Assembly& assembly) {
  const Strings& entries = reader.folder().entries;
  const auto is_of_adapter = [](const Tensor& tensor) { return is_adapter_parameter(tensor.name); };
  if (std::ranges::none_of(assembly.tensors, is_of_adapter) || contains(entries, config_name(Library::peft))) return;
  constexpr std::string_view advice = "put the adapter_config.json of the run beside the rank files";

  if (contains(reader.list("lora_adapter"), config_name(Library::peft))) {
    const JsonFile config = *reader.open_json(join_path("lora_adapter", config_name(Library::peft)));
    if (config.value && config.value->contains("lora_alpha")) {
      assembly.distribution.adapter_config = config.text->view();
      return;
    }
  }
  constexpr const char* meta_name = "lora_train_meta.json";
  const auto meta = contains(entries, meta_name) ? reader.open_json(meta_name)->value : nullptr;
  const Json* alpha = meta ? json::find(*meta, "/lora_alpha") : nullptr;
  const auto rank = meta ? json::find_unsigned(*meta, "/r") : std::nullopt;
  if (alpha == nullptr || !alpha->is_number() || *alpha <= 0 || !rank)
    return assembly.refuse("it holds a LoRA, and nothing here records its lora_alpha", advice);
  if (std::ranges::any_of(assembly.tensors, is_more_than_plain_lora))
    return assembly.refuse("its adapter has settings that lora_train_meta.json does not record", advice);
  const Json config = {{"peft_type", "LORA"}, {"task_type", meta->value("task_type", Json())},
                       {"r", *rank},          {"lora_alpha", *alpha},
                       {"bias", "none"},      {"target_modules", target_modules_of(assembly.tensors)}};
  assembly.distribution.adapter_config = config.dump(2) + "\n";
}

}  // namespace ckpt_doctor::verl
