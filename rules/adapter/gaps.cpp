#include <set>

#include "formats/json/json.hpp"
#include "rules/adapter/checks.hpp"

namespace ckpt_doctor::rules {
namespace {

// A module's path, cut around the number of its layer.
struct LayerPath {
  std::string stack;  // with its dot
  std::uint64_t layer = 0;
  std::string rest;  // with its dot
};

std::optional<LayerPath> cut_at_layer(const std::string& path) {
  for (const std::string_view segment : split(path, '.')) {
    const auto start = static_cast<std::size_t>(segment.data() - path.data());
    if (const auto layer = parse_number(segment))
      return LayerPath{path.substr(0, start), *layer, path.substr(start + segment.size())};
  }
  return std::nullopt;
}

// A hybrid model has layers of another kind at even distances, or has more of them than of this kind.
std::vector<std::uint64_t> odd_gaps_in(const std::set<std::uint64_t>& layers) {
  std::vector<std::uint64_t> gaps;
  if (*layers.rbegin() - *layers.begin() >= 2 * layers.size()) return gaps;
  for (std::uint64_t layer = *layers.begin(); layer < *layers.rbegin(); ++layer) {
    if (!layers.contains(layer)) gaps.push_back(layer);
  }
  bool is_even = gaps.size() > 2;
  for (std::size_t i = 2; i < gaps.size(); ++i) is_even = is_even && gaps[i] - gaps[i - 1] == gaps[1] - gaps[0];
  return is_even ? std::vector<std::uint64_t>() : gaps;
}

void check_layers(const WeightSet& adapter, const LoraView& lora, Findings& findings) {
  std::map<std::pair<std::string, std::string>, std::set<std::uint64_t>> layers;  // by stack and rest
  std::map<std::pair<std::string, std::uint64_t>, std::set<std::string>> blocks;  // by stack and layer
  for (const auto& [name, module] : lora.adapter.modules) {
    const auto cut = cut_at_layer(module.path);
    if (!cut || cut->rest.empty()) continue;
    layers[{cut->stack, cut->rest}].insert(cut->layer);
    blocks[{cut->stack, cut->layer}].emplace(first_segment(cut->rest.substr(1)));
  }
  Strings absent;
  bool is_certain = false;
  for (const auto& [place, present] : layers) {
    const auto& [stack, rest] = place;
    for (const std::uint64_t layer : odd_gaps_in(present)) {
      std::string path = fmt::format("{}{}{}", stack, layer, rest);
      if (lora.config.exclusion_of(path) != lora::Exclusion::none) continue;
      absent.push_back(std::move(path));
      // No kind of layer lacks both the attention and the MLP that another has.
      is_certain |=
          !blocks.contains({stack, layer}) && blocks.at({stack, *present.begin()}).size() > 1 && has(stack, "layers");
    }
  }
  if (absent.empty()) return;
  Finding& finding = findings.add(is_certain ? Severity::error : Severity::warning, adapter.name(),
                                  "{} lacks {} that the config targets, between layers that it has", adapter.name(),
                                  count_of(absent.size(), "module"));
  finding.details = {summarize_names(absent), "PEFT only warns, and those layers stay as they are in the base."};
  finding.help = is_certain ? "look for the whole adapter in another checkpoint of the run"
                            : "that is harmless if those layers are of another kind, which --base DIR shows";
}

void check_idle_targets(const LoraView& lora, Findings& findings) {
  std::set<std::string_view> suffixes;
  for (const auto& [name, module] : lora.adapter.modules) {
    for (const std::string_view segment : split(module.path, '.'))
      suffixes.emplace(segment.data(), module.path.data() + module.path.size());
  }
  Strings idle = json::find_strings(lora.config.json, "/target_modules");
  std::erase_if(idle, [&](const std::string& target) {
    const lora::Exclusion exclusion = lora.config.exclusion_of(target);
    return suffixes.contains(target) || exclusion == lora::Exclusion::saved_whole ||
           exclusion == lora::Exclusion::excluded;
  });
  if (idle.empty() || lora.adapter.modules.empty()) return;
  findings
      .add(Severity::warning, config_name(Library::peft),
           "adapter_config.json targets {}, for which no weights are stored", listing(idle))
      .help = "that is harmless if the base model has no such modules; otherwise their training is lost";
}

void check_saved_modules(const WeightSet& adapter, const LoraView& lora, Findings& findings) {
  const auto is_stored = [&](const std::string& module) {
    return std::ranges::any_of(lora.adapter.replacements,
                               [&](const auto& saved) { return has(saved.first, module + "."); });
  };
  const Strings& heads = lora::peft_table().heads;
  const std::string trained = lora.config.trained_class();
  const bool adds_head = lora.config.task() != nullptr && lora.config.task()->has_new_head;
  Strings absent = lora.config.doubt().empty() ? json::find_strings(lora.config.json, "/modules_to_save") : Strings();
  const bool saves_head =
      adds_head || std::ranges::any_of(absent, [&](const auto& one) { return contains(heads, one); });
  if ((adds_head || lora::peft_table().classes_with_new_head.match(trained)) &&
      std::ranges::none_of(heads, is_stored)) {
    const bool has_other_head = std::ranges::any_of(absent, is_stored);
    Finding& finding =
        findings.add(has_other_head ? Severity::note
                     : saves_head   ? Severity::error
                                    : Severity::warning,
                     adapter.name(), "{} is for a model with a new head, and does not hold the head", adapter.name());
    finding.details = {saves_head ? "PEFT raises a KeyError."
                                  : "Unless the base has a trained one, each load gets another random head."};
    finding.help = "train with task_type set, or with the head in modules_to_save";
  }
  std::erase_if(absent, [&](const std::string& module) { return contains(heads, module) || is_stored(module); });
  if (absent.empty()) return;
  // Models whose layers are named as Llama's have these two under these names.
  const bool is_like_llama = std::ranges::any_of(
      lora.adapter.modules, [](const auto& one) { return matches_glob("model.layers.#.*", one.first); });
  const bool is_causal =
      trained.ends_with("ForCausalLM") || json::find_string(lora.config.json, "/task_type") == "CAUSAL_LM";
  const bool must_exist =
      is_like_llama && (contains(absent, "embed_tokens") || (is_causal && contains(absent, "lm_head")));
  Finding& finding = findings.add(must_exist ? Severity::error : Severity::warning, adapter.name(),
                                  "modules_to_save names {}, which {} does not hold", listing(absent), adapter.name());
  finding.details = {must_exist ? "PEFT raises a KeyError." : "PEFT raises a KeyError if the base has such a module."};
  finding.help =
      "save the adapter again with save_pretrained; if the module was not trained, take it out of modules_to_save";
}

}  // namespace

void check_adapter_gaps(const WeightSet& adapter, const LoraView& lora, Findings& findings) {
  check_layers(adapter, lora, findings);
  check_idle_targets(lora, findings);
  check_saved_modules(adapter, lora, findings);
}

}  // namespace ckpt_doctor::rules
