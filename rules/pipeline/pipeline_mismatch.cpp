#include <nlohmann/json.hpp>

#include "rules/pipeline/checks.hpp"

namespace ckpt_doctor::rules {

const Json* config_of_component(const Checkpoint& checkpoint, const std::string& component, const std::string& file,
                                Findings& findings) {
  const auto folder = checkpoint.folder->component_folders.find(component);
  if (folder == checkpoint.folder->component_folders.end()) return nullptr;  // no-weights reports that
  const std::string path = join_path(component, file);
  if (!contains(folder->second.entries, file)) {
    findings.add(Severity::error, path, "{} is absent, so the model does not load", path);
    return nullptr;
  }
  const JsonFile& config = *folder->second.config.value();
  // A folder with weights is a checkpoint, which reports the encoding itself and can repair it.
  if (!config.wrong_encoding.empty() && !folder->second.has_weights())
    findings.add(Severity::error, path, "{} is {}, and loaders read only plain UTF-8", path, config.wrong_encoding);
  if (config.parses() && config.value->is_object()) return config.value.get();
  findings.add(Severity::error, path, "{} {}", path,
               config.defect ? config.defect->message
                             : "is no valid JSON object" + (config.parses() ? "" : ": " + config.syntax_error));
  return nullptr;
}

namespace pipeline_mismatch {

Rule rule() {
  return {
      .name = "pipeline-mismatch",
      .stage = Stage::text,
      .aspect = Aspect::layout,
      .summary = "model_index.json or modules.json does not fit the folders that it lists.",
      .explanation =
          "diffusers builds a pipeline from model_index.json, and raises if it names no class, omits a component that "
          "the class needs, or lists one without its config. A component that has only variants of its weights loads "
          "only on request. sentence-transformers runs the modules in modules.json one after another, so each must "
          "take as many dimensions as the one before it gives.",
      .cause =
          "A component or the base model was swapped by copying folders, or the list was edited by hand. Load the "
          "parts, put them together in Python, and save the whole.",
      .advice = "copy the list and its folders from one and the same save",
      .repair = "A wrapper's class in model_index.json is replaced by the class as which the component was saved.",
      .messages = {"KeyError: '_class_name'", "expected*but only*were passed", "no file named scheduler_config.json",
                   "sentence_transformers*dense.py*mat1 and mat2 shapes cannot be multiplied"},
      .check = both(check_model_index, check_module_chain),
  };
}

}  // namespace pipeline_mismatch
}  // namespace ckpt_doctor::rules
