#include <nlohmann/json.hpp>

#include "base/regex.hpp"
#include "engine/rule.hpp"
#include "formats/json.hpp"
#include "loaders/module_names.hpp"
#include "rules/adapter/lora_files.hpp"

namespace ckpt_doctor::rules::adapter_mismatch {
namespace {

struct Matrices {
  const Tensor* down = nullptr;  // A
  const Tensor* up = nullptr;    // B
};

std::map<std::string, Matrices> find_modules(const TensorLookup& tensors) {
  std::map<std::string, Matrices> modules;
  for (const Tensor* tensor : tensors.all()) {
    const std::size_t mark = tensor->name.rfind(".lora_");
    if (mark == std::string::npos || mark < peft_prefix.size() || tensor->name.ends_with(".bias")) continue;
    const std::string_view kind = first_segment(std::string_view(tensor->name).substr(mark + 1));
    const std::string module = tensor->name.substr(peft_prefix.size(), mark - peft_prefix.size());
    if (is_one_of(kind, {"lora_A", "lora_embedding_A"})) modules[module].down = tensor;
    if (is_one_of(kind, {"lora_B", "lora_embedding_B"})) modules[module].up = tensor;
  }
  return modules;
}

// What adapter_config.json says of each module. Where a pattern cannot be evaluated, it says nothing.
class LoraConfig {
 public:
  explicit LoraConfig(const Json& config) : config_(config), targets_(json::find_strings(config, "/target_modules")) {
    const auto pattern = json::find_string(config, "/target_modules");
    if (pattern && pattern != "all-linear") target_pattern_.emplace(*pattern);
    const Json* ranks = json::find(config, "/rank_pattern");
    if (ranks == nullptr || !ranks->is_object()) return;
    for (const auto& item : ranks->items()) {
      if (item.value().is_number_unsigned() && ranks_.size() < most_patterns)
        ranks_.emplace_back(Regex("(.*\\.)?(" + item.key() + ")"), item.value());
    }
  }

  // Targeted parameters of experts stack one adapter for each expert, and are named after their parent module.
  [[nodiscard]] bool targets_parameters() const { return !json::find_strings(config_, "/target_parameters").empty(); }
  [[nodiscard]] const Strings& targets() const { return targets_; }

  bool is_untargeted(std::string module) {
    // For a MultiheadAttention, PEFT adapts the output projection of the target by itself.
    constexpr std::string_view inner = ".base_layer.out_proj";
    if (module.ends_with(inner)) module.resize(module.size() - inner.size());
    if (target_pattern_) return target_pattern_->matches(module) == false;
    return !targets_.empty() && std::none_of(targets_.begin(), targets_.end(),
                                             [&](const auto& target) { return ends_with_segments(module, target); });
  }

  bool allows_rank(const std::string& module, std::uint64_t rank) {
    bool has_own_rank = false;
    for (auto& [pattern, wanted] : ranks_) {
      const auto matches = pattern.matches(module);
      if (!matches || (*matches && wanted == rank)) return true;
      has_own_rank = has_own_rank || *matches;
    }
    return ranks_.size() == most_patterns || (!has_own_rank && json::find_unsigned(config_, "/r").value_or(8) == rank);
  }

 private:
  static constexpr std::size_t most_patterns = 1024;
  const Json& config_;
  Strings targets_;
  std::optional<Regex> target_pattern_;
  std::vector<std::pair<Regex, std::uint64_t>> ranks_;
};

void check_modules(const WeightSet& adapter, const std::map<std::string, Matrices>& modules, LoraConfig& config,
                   Findings& findings) {
  std::vector<const Tensor*> unpaired;
  std::vector<const Tensor*> untargeted;
  std::vector<const Tensor*> wrong_rank;
  for (const auto& [module, matrices] : modules) {
    const auto [down, up] = matrices;
    if (down == nullptr || up == nullptr) {
      unpaired.push_back(down != nullptr ? down : up);
    } else if (config.targets_parameters() || down->shape.size() < 2 || up->shape.size() < 2) {
      continue;
    } else if (config.is_untargeted(module)) {
      untargeted.push_back(down);
    } else if (!module.ends_with(".base_layer.out_proj") && !config.allows_rank(module, down->shape[0])) {
      wrong_rank.push_back(down);
    } else if (up->shape.size() == 2 && up->shape[1] != down->shape[0]) {
      wrong_rank.push_back(up);
    }
  }
  const auto report = [&](const std::vector<const Tensor*>& tensors, std::string_view what) {
    if (tensors.empty()) return;
    Finding& finding = findings.add(Severity::error, adapter.name(), "{} has {} {}", adapter.name(),
                                    count_of(tensors.size(), "module"), what);
    finding.tensors = names_of(tensors);
    finding.details.push_back(summarize_names(finding.tensors, shapes_of(tensors)));
    finding.help = "use the adapter_config.json and the weights of one and the same run";
  };
  report(unpaired, "with only one of lora_A and lora_B");
  report(untargeted, "outside target_modules, which PEFT silently drops");
  report(wrong_rank, "whose rank is not the one in adapter_config.json");
}

void check(const Context& context, const WeightSet& adapter, Findings& findings) {
  if (primary_set(context.checkpoint, Library::transformers) != nullptr) return;
  if (!context.checkpoint.has_config(Library::peft)) {
    Finding& finding = findings.add(Severity::error, adapter.name(),
                                    "{} has no adapter_config.json, without which PEFT cannot load it", adapter.name());
    finding.blocks_repair = false;
    finding.help = "write it with LoraConfig(...).save_pretrained(folder), with the run's settings";
    return;
  }
  const Json& adapter_config = context.checkpoint.adapter_config();
  if (json::find_string(adapter_config, "/peft_type").value_or("LORA") != "LORA") return;
  LoraConfig config(adapter_config);
  const auto modules = find_modules(context.tensors(adapter));
  if (modules.empty()) findings.add(Severity::error, adapter.name(), "{} holds no LoRA matrices", adapter.name());
  check_modules(adapter, modules, config, findings);

  const Json* alpha = json::find(adapter_config, "/lora_alpha");
  if (alpha != nullptr && alpha->is_number() && *alpha == 0) {
    findings
        .add(Severity::error, config_name(Library::peft),
             "adapter_config.json has a lora_alpha of 0, so the adapter has no effect")
        .help = "set it to the value that the run used";
  }
  Strings idle = config.targets();
  std::erase_if(idle, [&](const std::string& target) {
    return std::any_of(modules.begin(), modules.end(),
                       [&](const auto& module) { return ends_with_segments(module.first, target); });
  });
  if (!idle.empty() && !modules.empty()) {
    findings
        .add(Severity::warning, config_name(Library::peft),
             "adapter_config.json targets {}, for which no weights are stored", listing(idle))
        .help = "that is harmless if the base model has no such modules; otherwise their training is lost";
  }
}

}  // namespace

Rule rule() {
  return {
      .name = "adapter-mismatch",
      .stage = Stage::model,
      .aspect = Aspect::base,
      .summary = "A LoRA adapter disagrees with its adapter_config.json.",
      .explanation =
          "PEFT raises on a wrong rank, silently drops the tensors of modules that the config does not target, "
          "and leaves the other half of an unpaired matrix at its initial value. With a `lora_alpha` of 0 the "
          "adapter has no effect. In the LoRA file of a diffusion model, the two matrices of each pair are compared.",
      .cause =
          "The config is from another run, or was edited. Only the training run knows the right one: `r` also "
          "sets the adapter's scale, so it is not guessed from the shapes.",
      .messages = {"size mismatch for*lora_", "Target modules*not found in the base model",
                   "Can't find 'adapter_config.json'", "keys have not been correctly renamed",
                   "KeyError: 'lora_unet_*lora_up"},
      .check =
          [](const Context& context, Findings& findings) {
            findings.unchecked(Aspect::base, "the adapter is not compared with it");
            both(on_adapter(check), on_lora_files(check_lora_pairs))(context, findings);
          },
  };
}

}  // namespace ckpt_doctor::rules::adapter_mismatch
