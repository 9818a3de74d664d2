#include <nlohmann/json.hpp>

#include "analysis/loaders/sentence_modules.hpp"
#include "formats/json/json.hpp"
#include "rules/pipeline/checks.hpp"

namespace ckpt_doctor::rules {
namespace {

// The outputs of several modes are joined end to end.
std::uint64_t pooling_mode_count(const Json& config) {
  if (const Json* mode = json::find(config, "/pooling_mode")) return mode->size();
  std::uint64_t count = 0;
  for (const auto& item : config.items())
    count += item.key().starts_with("pooling_mode_") && item.value() == true ? 1U : 0U;
  return std::max<std::uint64_t>(count, 1);
}

void check_module_files(const Checkpoint& checkpoint, const SentenceModule& module, Findings& findings) {
  const ModuleNeeds* needs = module.needs();
  const auto folder = checkpoint.folder->component_folders.find(module.path);
  // no-weights reports a folder that is absent.
  if (needs == nullptr || (!module.path.empty() && folder == checkpoint.folder->component_folders.end())) return;
  const Strings& entries = module.path.empty() ? checkpoint.folder->entries : folder->second.entries;
  for (const std::string& name : needs->files) {
    const std::string path = join_path(module.path, name);
    if (!contains(entries, name)) findings.add(Severity::error, path, "{} is absent, so the model does not load", path);
  }
  if (!needs->tensors.patterns.empty() && !checkpoint.folder->staged &&
      std::none_of(entries.begin(), entries.end(), parse_weight_name)) {
    findings.add(Severity::error, module.path.empty() ? std::string(module_list_name) : module.path,
                 "the module {} has no weights", module.kind());
  }
}

// A type such as custom_st.Transformer is in a file of the folder. Those of other libraries have longer paths.
void check_module_code(const Checkpoint& checkpoint, const SentenceModule& module, Findings& findings) {
  const auto parts = split(module.type, '.');
  if (parts.size() != 2 || parts[0] == "sentence_transformers" || has(module.type, "--")) return;
  const std::string file = fmt::format("{}.py", parts[0]);
  if (contains(checkpoint.folder->entries, file) || contains(checkpoint.folder->entries, parts[0])) return;
  Finding& finding = findings.add(Severity::error, std::string(module_list_name),
                                  "modules.json names the class {}, and {} is absent", module.type, file);
  finding.blocks_repair = false;
  finding.help = "copy that file from the original model";
}

// Follows the width of the embeddings from module to module. It is unknown after a module that is not understood.
class ModuleChain {
 public:
  ModuleChain(const Checkpoint& checkpoint, Findings& findings) : checkpoint_(checkpoint), findings_(findings) {}

  void add(const SentenceModule& module) {
    const std::string& path = module.path;
    const std::string_view kind = module.kind();
    if (kind == "Transformer") {
      token_width_ = width_of_transformer(path);
    } else if (kind == "Pooling" || kind == "Dense") {
      const Json* config = config_of_component(checkpoint_, path, config_name(), findings_);
      if (config == nullptr) return sentence_width_.reset();
      if (kind == "Pooling") {
        add_pooling(*config, path);
      } else {
        add_dense(*config, path);
      }
    } else if (!is_one_of(kind, {"Normalize", "Dropout", "LayerNorm"})) {
      // Other libraries, such as PyLate, derive a dense layer of their own.
      const auto folder = checkpoint_.folder->component_folders.find(path);
      if (module.type.ends_with(".Dense") && folder != checkpoint_.folder->component_folders.end() &&
          !checkpoint_.folder->staged && !folder->second.has_weights())
        findings_.add(Severity::error, path, "{} has no weights", path);
      token_width_.reset();
      sentence_width_.reset();
      findings_.unchecked(Aspect::layout, fmt::format("the dimensions of the module {} are not known", module.type));
    }
  }

 private:
  [[nodiscard]] std::optional<std::uint64_t> width_of_transformer(const std::string& path) const {
    const auto folder = checkpoint_.folder->component_folders.find(path);
    const bool is_nested = folder != checkpoint_.folder->component_folders.end() && folder->second.config;
    const Json* config = is_nested ? (*folder->second.config)->value.get() : &checkpoint_.config();
    // OPT, and a model with its own code, may end in another width than that of the layers.
    if (config == nullptr || config->contains("auto_map") || config->contains("word_embed_proj_dim"))
      return std::nullopt;
    for (const char* pointer : {"/hidden_size", "/d_model", "/dim", "/n_embd"}) {
      if (const auto width = json::find_unsigned(*config, pointer)) return width;
    }
    return std::nullopt;
  }

  void add_pooling(const Json& config, const std::string& path) {
    auto stated = json::find_unsigned(config, "/embedding_dimension");
    if (!stated) stated = json::find_unsigned(config, "/word_embedding_dimension");
    if (stated && token_width_ && stated != token_width_) {
      findings_
          .add(Severity::warning, join_path(path, config_name()),
               "{} is set up for {} dimensions, and the model gives {}", path, *stated, *token_width_)
          .details = {"The model then reports another dimension than its embeddings have."};
    }
    const auto width = token_width_ ? token_width_ : stated;
    sentence_width_ = width ? std::optional(*width * pooling_mode_count(config)) : std::nullopt;
  }

  void add_dense(const Json& config, const std::string& path) {
    const std::string input = json::find_string(config, "/module_input_name").value_or("sentence_embedding");
    const auto inputs = json::find_unsigned(config, "/in_features");
    if (input != "sentence_embedding" || json::find_string(config, "/module_output_name").value_or(input) != input) {
      token_width_.reset();
      sentence_width_.reset();
      return;
    }
    if (inputs && sentence_width_ && inputs != sentence_width_) {
      findings_
          .add(Severity::error, join_path(path, config_name()),
               "{} takes {} dimensions, and the module before it gives {}", path, *inputs, *sentence_width_)
          .details = {"The model loads, and encode raises."};
    }
    sentence_width_ = json::find_unsigned(config, "/out_features");
    if (!checkpoint_.folder->component_folders.at(path).has_weights())
      findings_.add(Severity::error, path, "{} has no weights", path);
  }

  const Checkpoint& checkpoint_;
  Findings& findings_;
  std::optional<std::uint64_t> token_width_;
  std::optional<std::uint64_t> sentence_width_;
};

}  // namespace

void check_module_chain(const Context& context, Findings& findings) {
  const Checkpoint& checkpoint = context.checkpoint;
  for (const SentenceModule& module : all_modules(checkpoint)) {
    check_module_files(checkpoint, module, findings);
    check_module_code(checkpoint, module, findings);
  }
  // Each route has widths of its own, so its modules are judged one by one.
  for (const SentenceModule& module : routed_modules(checkpoint)) ModuleChain(checkpoint, findings).add(module);
  const JsonFile* list = checkpoint.json_file(module_list_name);
  if (list == nullptr || !list->value) return;
  const auto is_module = [](const Json& one) {
    return json::find_string(one, "/type") && json::find_string(one, "/path");
  };
  const Json& modules = *list->value;
  const bool has_folders = std::ranges::any_of(checkpoint.folder->entries, is_module_folder);
  if (!modules.is_array() || modules.empty() || !std::ranges::all_of(modules, is_module)) {
    // Other tools write a file of that name too.
    if (has_folders)
      findings.add(Severity::error, list->name, "modules.json is no list of modules, each with a type and a path");
    return;
  }
  ModuleChain chain(checkpoint, findings);
  for (const SentenceModule& module : listed_modules(checkpoint)) chain.add(module);
  for (const std::string& name : checkpoint.folder->entries) {
    if (is_module_folder(name) && !contains(checkpoint.folder->components, name))
      findings
          .add(Severity::warning, list->name, "modules.json does not list {}, so sentence-transformers leaves it out",
               name)
          .help = "list it, or delete the folder if an earlier save left it";
  }
}

}  // namespace ckpt_doctor::rules
