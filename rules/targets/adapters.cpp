#include <nlohmann/json.hpp>

#include "formats/json/json.hpp"
#include "rules/adapter/checks.hpp"

namespace ckpt_doctor::rules {
namespace {

Strings refused_by_vllm(const LoraView& lora) {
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
  if (start && !contains(lora::peft_table().plain_initialisations, lower_case(*start)))
    reasons.push_back(fmt::format("{} alters the base", *start));
  Strings whole = json::find_strings(config, "/modules_to_save");
  for (const auto& [name, saved] : whole.empty() ? lora.adapter.replacements : decltype(lora.adapter.replacements)()) {
    if (!saved.is_wrapped && !name.ends_with(".bias")) whole.emplace_back(last_segment(owner_of(name)));
  }
  std::erase_if(whole, [](const std::string& module) { return contains(lora::peft_table().heads, module); });
  if (!whole.empty()) reasons.push_back("it saves all of " + listing(whole));
  return reasons;
}

}  // namespace

void check_adapter_for_vllm(const Context& context, const WeightSet& adapter, Findings& findings) {
  constexpr std::uint64_t usual_rank = 16;
  constexpr std::uint64_t largest_rank = 512;
  const std::string& file = config_name(Library::peft);
  if (!lora::is_lora(context.checkpoint)) {
    findings.add(Severity::error, file, "vLLM loads only adapters whose peft_type is LORA").blocks_repair = false;
    return;
  }
  const LoraView& lora = lora_of(context, adapter);
  Strings reasons = refused_by_vllm(lora);
  const std::uint64_t rank = json::find_unsigned(lora.config.json, "/r").value_or(0);
  if (rank > largest_rank) reasons.push_back(fmt::format("its rank is above {}", largest_rank));
  if (!reasons.empty()) {
    Finding& finding =
        findings.add(Severity::error, file, "vLLM refuses the adapter: {}", listing(reasons, reasons.size()));
    finding.blocks_repair = false;
    finding.help = "merge it with ckpt-doctor merge, and serve the result";
    return;
  }
  if (lora.config.is_set("rank_pattern") || lora.config.is_set("alpha_pattern"))
    findings.add(Severity::warning, file,
                 "only the newest vLLM obeys rank_pattern and alpha_pattern; older ones silently use another scale");
  if (rank > usual_rank)
    findings.add(Severity::note, file, "the rank is {}, so vLLM needs --max-lora-rank, whose default is {}", rank,
                 usual_rank);
}

}  // namespace ckpt_doctor::rules
