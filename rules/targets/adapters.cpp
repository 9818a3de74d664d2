#include "analysis/context/adapters.hpp"

#include <bit>
#include <map>
#include <nlohmann/json.hpp>

#include "analysis/context/comparisons.hpp"
#include "analysis/loaders/module_names.hpp"
#include "analysis/weights/rewriting.hpp"
#include "formats/json/json.hpp"
#include "rules/targets/checks.hpp"

namespace ckpt_doctor::rules::unsupported_by_target {
namespace {

constexpr const char* merge_it = "merge it with ckpt-doctor merge, and use the result";

Strings refused_settings(const LoraView& lora, const Loader& loader) {
  const Json& config = lora.config.json;
  Strings reasons;
  for (const char* field : {"r", "lora_alpha", "target_modules"}) {
    if (!config.contains(field)) reasons.push_back(fmt::format("it has no {}", field));
  }
  for (const char* field : {"use_dora", "lora_bias", "trainable_token_indices"}) {
    if (lora.config.is_set(field)) reasons.push_back(fmt::format("it sets {}", field));
  }
  if (const std::string field = lora.config.variant_field(); !field.empty()) reasons.push_back("it sets " + field);
  if (const std::string bias = json::find_string(config, "/bias").value_or("none"); bias != "none")
    reasons.push_back("its bias is " + bias);
  const auto start = json::find_string(config, "/init_lora_weights");
  if (start && Outcomes(target_record(loader, "lora-initialisations")).of(lower_case(*start)) != Outcome::takes)
    reasons.push_back(fmt::format("it was initialised with {}", *start));
  Strings whole = json::find_strings(config, "/modules_to_save");
  for (const auto& [name, saved] : whole.empty() ? lora.adapter.replacements : decltype(lora.adapter.replacements)()) {
    if (!saved.is_wrapped && !name.ends_with(".bias")) whole.emplace_back(last_segment(owner_of(name)));
  }
  std::erase_if(whole, [](const std::string& module) { return contains(lora::peft_table().heads, module); });
  if (!whole.empty()) reasons.push_back("it saves all of " + listing(whole));
  return reasons;
}

// Returns whether vLLM takes them, perhaps with a flag.
bool check_settings(const LoraView& lora, const Loader& loader, Findings& findings) {
  constexpr std::uint64_t usual_rank = 16;
  constexpr std::uint64_t largest_rank = 512;
  const std::string& file = config_name(Library::peft);
  Strings reasons = refused_settings(lora, loader);
  std::uint64_t rank = json::find_unsigned(lora.config.json, "/r").value_or(0);
  for (const Json& one : lora.config.is_set("rank_pattern") ? lora.config.json.at("rank_pattern") : Json())
    rank = std::max(rank, json::find_unsigned(one, "").value_or(0));
  if (rank > largest_rank) reasons.push_back(fmt::format("its rank is above {}", largest_rank));
  if (!reasons.empty()) {
    add_refusal(findings, loader, file, "vLLM refuses the adapter: {}", listing(reasons, reasons.size())).help =
        merge_it;
    return false;
  }
  if (rank > usual_rank)
    findings.add(Severity::warning, file, "the rank is {}, and vLLM refuses one above {} by default", rank, usual_rank)
        .help = fmt::format("serve with --max-lora-rank {}", std::bit_ceil(rank));
  return true;
}

// PEFT saves the whole embedding beside its LoRA, and vLLM skips that.
void check_saved_embeddings(const WeightSet& adapter, const LoraView& lora, const Loader& loader, Findings& findings) {
  if (!lora.fits) return;
  for (const auto& [parameter, saved] : lora.fits->best.replacements) {
    const Tensor* own = lora.fits->best.base->tensor_of(*parameter);
    for (const lora::Parameter* tied : lora.fits->best.base->tied_with(*parameter))
      own = own != nullptr ? own : lora.fits->best.base->tensor_of(*tied);
    if (own == nullptr || !is_embedding_or_head(saved->name)) continue;
    const bool is_resized = own->shape() != saved->shape();
    if (!is_resized && (!is_plain_float(own->dtype) || !samples_differ(*own, *saved))) continue;
    Finding& finding =
        add_refusal(findings, loader, adapter.name(), "{}",
                    is_resized ? "the adapter has another vocabulary than its base, which vLLM cannot serve"
                               : "the adapter holds a trained embedding, and vLLM silently uses that of the base");
    finding.tensors = {saved->name.str()};
    finding.help = merge_it;
    return;
  }
}

// The one name that vLLM applies, and that differs from a dropped one only before the list of layers.
std::optional<std::string> applied_name(const Outcomes& modules, const std::string& path) {
  const std::string pattern = name_pattern(path);
  const std::size_t number = pattern.find(".#.");
  if (number == std::string::npos) return std::nullopt;
  const std::size_t list = pattern.rfind('.', number - 1) + 1;
  std::optional<std::string> found;
  for (const std::string& known : modules.keys_with(Outcome::takes)) {
    if (!ends_with_segments(known, pattern.substr(list)) || has(known, "vis") != has(path, "vis")) continue;
    if (!found || known.size() > found->size()) found = known.substr(0, known.size() - (pattern.size() - list));
  }
  return found ? std::optional(*found + path.substr(list)) : std::nullopt;
}

std::optional<Fix> renaming_for_vllm(const Context& context, const WeightSet& adapter, const Outcomes& modules) {
  Strings names = names_of(context.tensors(adapter).all());
  for (std::string& name : names) {
    const std::size_t end = name.find(".lora_");
    if (end == std::string::npos || !name.starts_with(peft_prefix)) continue;
    const std::string path = name.substr(peft_prefix.size(), end - peft_prefix.size());
    if (modules.of(name_pattern(path)) != Outcome::drops) continue;
    const auto applied = applied_name(modules, path);
    if (!applied) return std::nullopt;
    name.replace(peft_prefix.size(), path.size(), *applied);
  }
  const auto rename = rename_to(context, adapter, names);
  auto fix = rename ? renaming(context, adapter, "give them the names that vLLM applies", {*rename}) : std::nullopt;
  if (fix) fix->assume("you no longer load the adapter on the class that it was trained on");
  return fix;
}

void check_modules(const Context& context, const WeightSet& adapter, const LoraView& lora, const Target& base,
                   Findings& findings) {
  const Outcomes modules = base.entry.value().list("lora");
  std::map<Outcome, Strings> paths;
  for (const auto& [name, module] : lora.adapter.modules)
    paths[modules.of(name_pattern(module.path))].push_back(module.path);
  const Loader& loader = *base.loader;
  if (const Strings& refused = paths[Outcome::refuses]; !refused.empty()) {
    Finding& finding = add_refusal(findings, loader, adapter.name(), "vLLM refuses a LoRA on {} of {}",
                                   count_of(refused.size(), "module"), base.class_name);
    finding.details = {summarize_names(refused)};
    finding.help = merge_it;
  }
  if (const Strings& dropped = paths[Outcome::drops]; !dropped.empty()) {
    const bool is_all = dropped.size() == lora.adapter.modules.size();
    Finding& finding = add_refusal(findings, loader, adapter.name(), "vLLM silently leaves out the LoRA of {}{}",
                                   count_of(dropped.size(), "module"), is_all ? ", and so serves the base" : "");
    finding.details = {summarize_names(dropped)};
    finding.fix = renaming_for_vllm(context, adapter, modules);
    if (!finding.fix) finding.help = merge_it;
  }
  if (const Strings& optional = paths[Outcome::needs_flag]; !optional.empty())
    findings.add(Severity::warning, adapter.name(), "by default, vLLM leaves out the LoRA of {}", listing(optional))
        .help = "serve with --enable-lora-embedding-modules";
  if (const Strings& untried = paths[Outcome::untried]; !untried.empty())
    findings.unchecked(Aspect::targets, "vLLM was not tried with a LoRA on " + summarize_names(untried));
}

void check_on_base(const Context& context, const WeightSet& adapter, const LoraView& lora, const Loader& loader,
                   Findings& findings) {
  const auto& base = context.settings.base.checkpoint;
  if (!base) return findings.unchecked(Aspect::targets, "what vLLM applies depends on the base; use --base DIR");
  const Target target = target_for(loader, base->config());
  if (!target.entry || target.entry->has("unconfirmed"))
    return findings.unchecked(Aspect::targets, "it is not known whether vLLM has the base's class");
  if (target.entry->is_unsupported() || target.entry->has("no-lora")) {
    const bool has_class = !target.entry->is_unsupported();
    add_refusal(findings, loader, config_name(Library::peft), "vLLM {} the base's class, {}",
                has_class ? "takes no LoRA on" : "does not have", target.class_name)
        .help = has_class ? merge_it : "run it with PEFT";
    return;
  }
  check_saved_embeddings(adapter, lora, loader, findings);
  check_modules(context, adapter, lora, target, findings);
}

}  // namespace

void check_adapter(const Context& context, const WeightSet& adapter, const Loader& loader, Findings& findings) {
  const std::string& file = config_name(Library::peft);
  if (!context.checkpoint.has_config(Library::peft)) return;  // an adapter-mismatch
  const bool is_lora = lora::is_lora(context.checkpoint);
  if (loader.reads_gguf) {
    const bool has_script = is_lora && !lora_of(context, adapter).config.is_set("modules_to_save") &&
                            !lora_of(context, adapter).config.is_set("use_dora");
    add_refusal(findings, loader, file, "this is an adapter, and convert_hf_to_gguf.py takes only whole models").help =
        has_script ? "convert it with convert_lora_to_gguf.py, or merge it first with ckpt-doctor merge" : merge_it;
  } else if (!is_lora) {
    add_refusal(findings, loader, file, "vLLM loads only adapters whose peft_type is LORA").help =
        "merge it with PEFT's merge_and_unload, or run it with PEFT";
  } else if (const LoraView& lora = lora_of(context, adapter); check_settings(lora, loader, findings)) {
    check_on_base(context, adapter, lora, loader, findings);
  }
}

}  // namespace ckpt_doctor::rules::unsupported_by_target
