#include <nlohmann/json.hpp>
#include <set>

#include "analysis/architecture/audit.hpp"
#include "analysis/architecture/pipelines.hpp"
#include "analysis/loaders/name_tables.hpp"
#include "formats/json/json.hpp"
#include "rules/pipeline/checks.hpp"

namespace ckpt_doctor::rules {
namespace {

std::string index_name() { return std::string(pipeline_index_name); }

void check_class(const Checkpoint& checkpoint, Findings& findings) {
  const Json& index = checkpoint.json(pipeline_index_name);
  const Json* named = json::find(index, "/_class_name");
  if (named == nullptr || json::find_string(index, "/_class_name") == std::string()) {
    findings
        .add(Severity::error, index_name(), "model_index.json names no pipeline in `_class_name`, so diffusers raises")
        .help = "copy model_index.json from the pipeline that this one was made from";
    return;
  }
  const std::string name = json::find_string(index, "/_class_name").value_or("");
  const auto needed = architecture::needed_components(name);
  if (!needed) {
    return findings.unchecked(Aspect::layout, name.empty() ? "the pipeline is defined by the folder's own code"
                                                           : name + " is not among the pipelines of diffusers");
  }
  for (const std::string& component : *needed) {
    if (contains(checkpoint.folder->components, component)) continue;
    // A null entry is what save_pretrained writes for a component that users are to bring.
    const bool is_null = index.contains(component) && !contains(checkpoint.folder->entries, component);
    Finding& finding = findings.add(is_null ? Severity::warning : Severity::error, index_name(),
                                    "{} needs a {}, and model_index.json lists none", name, component);
    finding.details = {fmt::format("from_pretrained raises unless it is given `{}=`.", component)};
    if (contains(checkpoint.folder->entries, component))
      finding.help = "list the folder of that name, with its library and class";
  }
}

// "" stands for the default weights.
std::set<std::string> variants_in(const ComponentFolder& folder) {
  std::set<std::string> variants;
  for (const std::string& entry : folder.entries) {
    if (const auto name = parse_weight_name(entry)) variants.insert(name->variant);
  }
  return variants;
}

void require_any(const std::string& component, const ComponentFolder& folder, Part part, const std::string& file,
                 Findings& findings) {
  const auto is_of_part = [&](const std::string& entry) { return is_file_of(part, entry); };
  if (std::ranges::none_of(folder.entries, is_of_part))
    findings.add(Severity::error, join_path(component, file), "{} is absent, so diffusers raises",
                 join_path(component, file));
}

// The class of a wrapper, such as torch.compile's, or one that was renamed.
void check_unknown_class(const std::string& component, const ComponentFolder& folder, const std::string& library,
                         const std::string& name, Findings& findings) {
  const Json* config = folder.config ? (*folder.config)->value.get() : nullptr;
  const bool is_wrapper = contains(name_tables().wrapper_classes, name) || first_segment(library) == "torch" ||
                          first_segment(library) == "peft";
  const bool is_unknown = (library == "diffusers" && !architecture::is_diffusers_model(name)) ||
                          (library == "transformers" && !architecture::is_known_class(name));
  if (!folder.has_weights() || config == nullptr || (!is_wrapper && !is_unknown)) return;
  const std::string saved = json::find_string(*config, "/_class_name").value_or(class_named_in(*config));
  const std::string owner = architecture::is_diffusers_model(saved) ? "diffusers"
                            : architecture::is_known_class(saved)   ? "transformers"
                                                                    : "";
  if (!is_wrapper && owner.empty()) return;  // both may be newer than the table
  Finding& finding = findings.add(Severity::error, index_name(),
                                  "model_index.json has {} as {}, which diffusers cannot load", component, name);
  if (owner.empty()) {
    finding.help = "give it the library and the class of the model itself";
    return;
  }
  finding.fix = Fix{fmt::format("name its own class, {}", saved),
                    {edit::SetJson{index_name(), (Json::json_pointer() / component).to_string(),
                                   Json::array({owner, saved}).dump()}}};
  if (!is_wrapper) finding.fix->assume(fmt::format("{} is not a class of a newer {}", name, library));
}

void check_component(const Checkpoint& checkpoint, const std::string& component, const ComponentFolder& folder,
                     Findings& findings) {
  const Json& entry = checkpoint.json(pipeline_index_name).at(component);
  const std::string library = json::find_string(entry, "/0").value_or("");
  const std::string name = json::find_string(entry, "/1").value_or("");
  check_unknown_class(component, folder, library, name, findings);
  if (library == "transformers" && has(name, "Tokenizer"))
    require_any(component, folder, Part::tokenizer, tokenizer_config_name, findings);
  if (library == "transformers" && (has(name, "ImageProcessor") || has(name, "FeatureExtractor")))
    require_any(component, folder, Part::processor, preprocessor_config_name, findings);
  if (library == "diffusers" && architecture::is_scheduler(name))
    config_of_component(checkpoint, component, scheduler_config_name, findings);
  const bool is_own_model = library == "diffusers" && architecture::is_diffusers_model(name);
  // A folder with weights or a config is a checkpoint, and has its own findings.
  if ((is_own_model || (library == "transformers" && architecture::is_known_class(name))) && !folder.has_weights() &&
      !contains(folder.entries, config_name()))
    config_of_component(checkpoint, component, config_name(), findings);
  const Json* config = is_own_model && folder.config ? (*folder.config)->value.get() : nullptr;
  const std::string saved = config == nullptr ? name : json::find_string(*config, "/_class_name").value_or(name);
  if (saved == name || !architecture::is_diffusers_model(saved) || architecture::may_become(saved, name) ||
      architecture::may_become(name, saved))
    return;
  findings
      .add(Severity::warning, index_name(), "model_index.json has {} as {}, and it was saved as {}", component, name,
           saved)
      .details = {"diffusers builds the class that model_index.json names, which will hardly fit the weights."};
}

void check_variants(const Checkpoint& checkpoint, Findings& findings) {
  Strings lacking;
  std::set<std::string> common;
  for (const auto& [component, folder] : checkpoint.folder->component_folders) {
    const std::set<std::string> variants = variants_in(folder);
    if (variants.empty() || variants.contains("")) continue;
    if (lacking.empty()) common = variants;
    std::erase_if(common, [&](const std::string& variant) { return !variants.contains(variant); });
    lacking.push_back(component);
  }
  if (lacking.empty()) return;
  const std::string lead = fmt::format("{} {} only variants of {} weights", listing(lacking),
                                       lacking.size() == 1 ? "has" : "have", lacking.size() == 1 ? "its" : "their");
  if (common.empty()) {
    findings.add(Severity::error, index_name(), "{}, and none in common, so no call loads the pipeline", lead);
  } else {
    findings
        .add(Severity::warning, index_name(), "{}, so from_pretrained raises unless it is given `variant={}`", lead,
             json::quote(*common.begin()))
        .help = "say so in the model card, or save the pipeline once more without a variant";
  }
}

}  // namespace

void check_model_index(const Context& context, Findings& findings) {
  const Checkpoint& checkpoint = context.checkpoint;
  const JsonFile* index = checkpoint.json_file(pipeline_index_name);
  if (index == nullptr || !index->parses()) return;
  check_class(checkpoint, findings);
  for (const auto& [component, folder] : checkpoint.folder->component_folders) {
    if (checkpoint.json(pipeline_index_name).contains(component))
      check_component(checkpoint, component, folder, findings);
  }
  check_variants(checkpoint, findings);
}

}  // namespace ckpt_doctor::rules
