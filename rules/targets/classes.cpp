#include <nlohmann/json.hpp>

#include "analysis/architecture/quantization.hpp"
#include "formats/json/json.hpp"
#include "rules/targets/checks.hpp"

namespace ckpt_doctor::rules::unsupported_by_target {
namespace {

edit::SetJson naming(const std::string& name) {
  return {config_name(), "/architectures", "[" + json::quote(name) + "]"};
}

// The class of the same model type that the target has, such as the one that generates.
std::string supported_sibling(const Context& context, const Loader& loader) {
  for (const std::string& name : architecture::classes_of(type_named_in(context.checkpoint.config()))) {
    if (const auto entry = target_class(loader, name); entry && entry->has("has")) return name;
  }
  return "";
}

void report_absence(const Context& context, const Target& target, Findings& findings) {
  const Loader& loader = *target.loader;
  Finding& finding = add_refusal(findings, loader, config_name(), "{} {} does not have the class {}", loader.name,
                                 loader.version, target.class_name);
  const std::string last = target.entry.value().cell("absent");
  const std::string sibling = supported_sibling(context, loader);
  finding.help = target.entry->has("plugin") ? "install vLLM's plugin for this model"
                 : !last.empty()             ? fmt::format("use {} {}, the last release that has it", loader.name, last)
                 : !sibling.empty()          ? fmt::format("of this model type it takes {}", sibling)
                                             : "run it with transformers, or look for a later release";
}

// The class without a head, if the weights were saved from that.
std::string body_class(const Context& context, const WeightSet& model) {
  if (context.checkpoint.has(Part::generation)) return "";
  for (const std::string& name : architecture::classes_of(type_named_in(context.checkpoint.config()))) {
    if (!name.ends_with("Model") || has(name, "Head")) continue;
    const Audit audit = audit_with(context, model, naming(name));
    if (is_decided(audit) && audit.extra_prefix.empty() && audit.unexpected_count() == 0) return name;
  }
  return "";
}

// vLLM then builds the class without a head, and the converter tries the model type.
bool check_unnamed_class(const Context& context, const WeightSet& model, Target& target, Findings& findings) {
  const Loader& loader = *target.loader;
  const Audit& audit = audit_of(context, model);
  const bool generates = context.checkpoint.has(Part::generation);
  const std::string body = body_class(context, model);
  const std::string name = loader.reads_gguf ? type_named_in(context.checkpoint.config()) : body;
  if (target_class(loader, name)) {
    target = target_for(loader, {{"architectures", {name}}});
    return true;
  }
  // vLLM tells by the end of a class's name what to serve it as.
  const Strings classes = architecture::classes_of(type_named_in(context.checkpoint.config()));
  const auto is_plain_body = [](const std::string& one) { return one.ends_with("Model"); };
  if (!loader.reads_gguf && !classes.empty() && std::ranges::none_of(classes, is_plain_body)) {
    findings.unchecked(Aspect::targets, "config.json names no class, and it is not known which one vLLM takes");
    return false;
  }
  Finding& finding =
      add_refusal(findings, loader, config_name(), "config.json names no class in `architectures`, so {} {}",
                  loader.name, loader.reads_gguf ? "cannot convert it" : "raises, or serves it as an embedding model");
  if (!is_complete(audit)) {
    finding.help = "add the model's class to config.json as `architectures`";
    return false;
  }
  const std::string& trained = body.empty() ? audit.class_name : body;
  finding.fix = Fix{"name " + trained, {naming(trained)}};
  if (!generates) finding.fix->assume("the model was trained as " + trained);
  return false;
}

bool has_field(const Json& config, const std::string& key) {
  return config.contains(key) ||
         std::ranges::any_of(config, [&](const Json& part) { return part.is_object() && has_field(part, key); });
}

// As the tables name it. Empty for a model that declares none.
std::string scheme_in(const Json& config) {
  const Json* settings = json::find(config, "/quantization_config");
  if (settings == nullptr) settings = json::find(config, "/text_config/quantization_config");
  return settings != nullptr ? json::find_string(*settings, "/quant_method").value_or("") : "";
}

// The converter undoes only some of the formats of compressed-tensors, and only one in a model.
Outcome outcome_of_groups(const Outcomes& schemes, const Json& config) {
  const std::string format = json::find_string(config, "/quantization_config/format").value_or("");
  const Json* groups = json::find(config, "/quantization_config/config_groups");
  if (groups == nullptr || groups->empty()) return Outcome::untried;
  const Outcome first = schemes.of(fmt::format("compressed-tensors {} {}", format,
                                               json::find_string(groups->front(), "/weights/strategy").value_or("")));
  return first != Outcome::untried && groups->size() > 1 ? Outcome::refuses : first;
}

}  // namespace

bool check_class(const Context& context, const WeightSet& model, Target& target, Findings& findings) {
  const Json& config = context.checkpoint.config();
  const Loader& loader = *target.loader;
  if (target.class_name.empty() && !check_unnamed_class(context, model, target, findings)) return false;
  const bool has_own_code = architecture::names_remote_model(config) && !loader.reads_gguf;
  if (!target.entry || (has_own_code && target.entry->is_unsupported())) {
    findings.unchecked(Aspect::targets,
                       fmt::format("{} is not in the table for {} {}", target.class_name, loader.name, loader.version));
    return false;
  }
  if (target.entry->is_unsupported()) {
    report_absence(context, target, findings);
    return false;
  }
  if (target.entry->has("unconfirmed"))
    findings.unchecked(Aspect::targets, fmt::format("{} runs {} through transformers, which was not seen to work",
                                                    loader.name, target.class_name));
  for (const Strings& field : target.entry->rows("needs")) {
    if (has_field(config, field.at(0))) continue;
    add_refusal(findings, loader, config_name(), "{} needs `{}` in the config of {}, and transformers does not save it",
                loader.name, field[0], target.class_name)
        .help = "copy that field from the config.json of the base model";
  }
  return true;
}

bool check_scheme(const Context& context, const WeightSet& model, const Target& target, Findings& findings) {
  const Json& config = context.checkpoint.config();
  const Loader& loader = *target.loader;
  const bool is_mlx = architecture::declares_mlx_quantization(config) && scheme_in(config).empty();
  const bool is_old_bitsandbytes = json::is_truthy(json::find(config, "/quantization_config/load_in_8bit")) ||
                                   json::is_truthy(json::find(config, "/quantization_config/load_in_4bit"));
  const std::string scheme = is_mlx ? "MLX" : is_old_bitsandbytes ? "bitsandbytes" : scheme_in(config);
  if (scheme.empty()) {
    if (audit_of(context, model).has_packed_weights)
      findings.unchecked(Aspect::targets, "config.json does not say how the weights are quantized");
    return true;
  }
  const Outcomes schemes =
      loader.reads_gguf ? target.entry.value().list("schemes") : Outcomes(target_record(loader, "schemes"));
  Outcome outcome = is_mlx ? Outcome::refuses : schemes.of(lower_case(scheme));
  if (outcome == Outcome::untried && scheme == "compressed-tensors") outcome = outcome_of_groups(schemes, config);
  if (outcome == Outcome::refuses) {
    add_refusal(findings, loader, config_name(), "{} does not take weights that were quantized with {}{}", loader.name,
                scheme, scheme == "compressed-tensors" ? " in this way" : "")
        .help = "use the 16-bit model that they were made from; merge an adapter into the 16-bit base";
    return false;
  }
  findings.unchecked(
      Aspect::targets,
      outcome == Outcome::takes
          ? fmt::format("{} knows {}, and its limits on bits, groups and GPUs were not tried", loader.name, scheme)
          : fmt::format("the scheme {} was not tried with {}", scheme, loader.name));
  return outcome == Outcome::takes;
}

}  // namespace ckpt_doctor::rules::unsupported_by_target
