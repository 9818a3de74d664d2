#include <nlohmann/json.hpp>

#include "analysis/loaders/module_names.hpp"
#include "formats/json/json.hpp"
#include "rules/adapter/checks.hpp"

namespace ckpt_doctor::rules {
namespace {

const std::string& settings_file() { return config_name(Library::peft); }

Fix setting_to(const std::string& field, const std::string& value) {
  return {fmt::format("set {} to {}", field, value), {edit::SetJson{settings_file(), "/" + field, value}}};
}

// AdaLoRA has A and B too, and E between them.
bool holds_plain_lora(const Context& context, const WeightSet& adapter) {
  const auto& tensors = context.tensors(adapter).all();
  return std::ranges::any_of(tensors, [](const Tensor* tensor) { return is_lora_tensor(tensor->name); }) &&
         std::ranges::none_of(tensors, [](const Tensor* tensor) { return has(tensor->name, ".lora_E"); });
}

void check_peft_type(const Context& context, const WeightSet& adapter, Findings& findings) {
  const Json& config = context.checkpoint.adapter_config();
  const Json* type = json::find(config, "/peft_type");
  const std::string text = json::find_string(config, "/peft_type").value_or("");
  const Strings& types = lora::peft_table().types;
  if (contains(types, text)) return;
  if (type == nullptr && (config.contains("model_type") || config.contains("architectures")) && !config.contains("r")) {
    findings.add(Severity::error, settings_file(), "adapter_config.json is a model's config.json, not an adapter's")
        .help =
        "get the one that the run saved, or write it with LoraConfig(...).save_pretrained(folder), with the run's "
        "settings";
    return;
  }
  const auto meant = std::ranges::find(types, lower_case(text), lower_case);
  if (!text.empty() && meant == types.end()) {
    findings.add(Severity::note, settings_file(), "peft_type is {}, which PEFT 0.22 does not have",
                 json::excerpt(*type));
    return;
  }
  Finding& finding =
      findings.add(Severity::error, settings_file(), "adapter_config.json has {}, so PEFT raises a KeyError",
                   type == nullptr ? "no peft_type" : "the peft_type " + json::excerpt(*type));
  if (meant != types.end()) {
    finding.fix = setting_to("peft_type", json::quote(*meant));
  } else if (config.contains("r") && config.contains("lora_alpha") && holds_plain_lora(context, adapter)) {
    finding.fix = setting_to("peft_type", R"("LORA")");
  }
}

void check_number(const Json& config, const std::string& field, bool is_whole, Findings& findings) {
  if (!config.contains(field) || (is_whole ? config[field].is_number_integer() : config[field].is_number())) return;
  const Json& value = config[field];
  Finding& finding = findings.add(Severity::error, settings_file(), "{} is {}, and PEFT needs {}", field,
                                  json::excerpt(value), is_whole ? "a whole number" : "a number");
  const Json meant = value.is_string() ? Json::parse(value.get<std::string>(), nullptr, false) : value;
  if (!meant.is_number() || meant < 0 || meant > 1e9) {
    finding.help = "set it to the value that the run used";
  } else if (const Json whole = meant.get<std::uint64_t>(); whole == meant || !is_whole) {
    finding.fix = setting_to(field, (is_whole ? whole : meant).dump());
  }
}

void check_switch(const Json& config, const std::string& field, Findings& findings) {
  const auto text = json::find_string(config, "/" + field);
  if (!text || lower_case(*text) != "false") return;
  Finding& finding = findings.add(Severity::error, settings_file(), "{} is the string {}, which PEFT takes for true",
                                  field, json::quote(*text));
  finding.fix = setting_to(field, "false");
  finding.fix->assume("the run had it off, and did not read it from this file");
}

void check_choices(const Json& config, Findings& findings) {
  const Json* task = json::find(config, "/task_type");
  if (task != nullptr && !(task->is_string() && lora::peft_table().tasks.contains(task->get<std::string>()))) {
    findings.add(Severity::error, settings_file(), "task_type is {}, which PEFT refuses", json::excerpt(*task)).help =
        "set it to CAUSAL_LM, SEQ_2_SEQ_LM, SEQ_CLS, TOKEN_CLS, QUESTION_ANS, FEATURE_EXTRACTION or null";
  }
  if (const auto bias = json::find_string(config, "/bias"); bias && !is_one_of(*bias, {"none", "all", "lora_only"})) {
    findings.add(Severity::error, settings_file(), "bias is {}, which PEFT refuses", json::quote(*bias)).help =
        "set it to none, all or lora_only";
  }
  if (json::find_string(config, "/target_modules") && json::find(config, "/layers_pattern") != nullptr)
    findings.add(Severity::error, settings_file(),
                 "layers_pattern is set beside a regular expression in target_modules, which PEFT refuses");
  if (json::is_truthy(json::find(config, "/layers_pattern")) && json::find(config, "/layers_to_transform") == nullptr)
    findings.add(Severity::error, settings_file(),
                 "layers_pattern is set without layers_to_transform, which PEFT refuses");
}

void check_alpha(const Json& config, Findings& findings) {
  if (!config.contains("lora_alpha")) {
    findings
        .add(Severity::warning, settings_file(),
             "adapter_config.json has no lora_alpha, so PEFT silently scales the adapter as if it were 8")
        .help = "set it to the value that the run used";
  } else if (config["lora_alpha"] == 0) {
    findings
        .add(Severity::error, settings_file(),
             "adapter_config.json has a lora_alpha of 0, so the adapter has no effect")
        .help = "set it to the value that the run used";
  }
}

// Returns whether PEFT can read them.
bool check_lora_fields(const Json& config, Findings& findings) {
  const std::size_t known = findings.found.size();
  check_number(config, "r", true, findings);
  for (const char* field : {"lora_alpha", "lora_dropout"}) check_number(config, field, false, findings);
  for (const char* field : {"use_rslora", "use_dora", "lora_bias"}) check_switch(config, field, findings);
  check_choices(config, findings);
  const bool is_readable = findings.found.size() == known;
  check_alpha(config, findings);
  return is_readable;
}

}  // namespace

bool check_adapter_settings(const Context& context, const WeightSet& adapter, Findings& findings) {
  const Json& config = context.checkpoint.adapter_config();
  const std::size_t known = findings.found.size();
  check_peft_type(context, adapter, findings);
  if (findings.found.size() == known && json::find_string(config, "/base_model_name_or_path").value_or("").empty()) {
    findings
        .add(Severity::note, settings_file(),
             "adapter_config.json does not name its base, so AutoPeftModel cannot load it")
        .help = "set base_model_name_or_path; PeftModel.from_pretrained needs no name";
  }
  const bool is_lora = lora::is_lora(context.checkpoint);
  const bool is_readable = is_lora && check_lora_fields(config, findings);
  for (Finding& finding : findings.found) finding.blocks_repair = false;  // the weights are not in doubt
  return is_readable;
}

}  // namespace ckpt_doctor::rules
