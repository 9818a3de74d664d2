#include <nlohmann/json.hpp>

#include "analysis/context/language_model.hpp"
#include "analysis/weights/completion.hpp"
#include "rules/pipeline/checks.hpp"
#include "rules/repository/checks.hpp"

namespace ckpt_doctor::rules::missing_file {
namespace {

// Trainer saves a plain torch module with its tokenizer and no config, but only save_pretrained writes the other file.
void check_config(const Checkpoint& checkpoint, Findings& findings) {
  if (checkpoint.has_config(Library::peft) || checkpoint.has_config(Library::mistral) ||
      (!checkpoint.has(Part::generation) && !checkpoint.has(Part::tokenizer) && !checkpoint.folder->is_component))
    return;
  findings
      .add(checkpoint.has(Part::generation) || checkpoint.folder->is_component ? Severity::error : Severity::warning,
           config_name(), "config.json is absent, so from_pretrained cannot build the model")
      .help = "copy it from the model that was trained, or call model.config.save_pretrained";
}

void check_tokenizer(const Context& context, Findings& findings) {
  const Checkpoint& checkpoint = context.checkpoint;
  const AutoTokenizer& tokenizer = tokenizer_of(context);
  constexpr const char* help = "call tokenizer.save_pretrained on this folder";
  if (!checkpoint.has(Part::tokenizer)) {
    const auto type = type_traits(context);
    if (checkpoint.folder->is_component ||
        !(generates_text(context) || (type && type->has("tokenizer") && !type->has("processor"))))
      return;
    findings.add(Severity::note, tokenizer_name, "there is no tokenizer, so users must take one from elsewhere").help =
        help;
  } else if (!tokenizer.absent_files.empty()) {
    // transformers then reads one of these in place of tokenizer.json.
    for (const Json& name : checkpoint.tokenizer_config().value("fast_tokenizer_files", Json())) {
      if (name.is_string() && contains(checkpoint.folder->entries, name.get<std::string>())) return;
    }
    const bool has_alternative =
        tokenizer.traits && tokenizer.traits->cell("kind") == "fast" && tokenizer.absent_files[0] != tokenizer_name;
    Finding& finding =
        findings.add(Severity::error, tokenizer.absent_files[0], "the tokenizer has no vocabulary: it needs {}{}",
                     has_alternative ? "tokenizer.json, or " : "", listing(tokenizer.absent_files));
    finding.details = {"transformers raises, or silently builds a tokenizer that knows no words."};
    finding.help = help;
  } else if (!checkpoint.json_files.contains(tokenizer_config_name) &&
             !checkpoint.json_files.contains(token_map_name) && tokenizer.has_known_ids() && generates_text(context) &&
             !tokenizer.special_id("eos_token")) {
    findings
        .add(Severity::warning, tokenizer_config_name,
             "tokenizer_config.json is absent, so nothing says which tokens are EOS and pad")
        .help = help;
  }
}

void check_processor(const Context& context, Findings& findings) {
  const Checkpoint& checkpoint = context.checkpoint;
  const auto type = type_traits(context);
  const std::string kind = type ? type->cell("processor") : "";
  const Json& joint = checkpoint.json(processor_config_name);
  const bool is_nested =
      joint.contains("image_processor") || joint.contains("feature_extractor") || joint.contains("audio_processor");
  const bool takes_only_text = class_named_in(checkpoint.config()).ends_with("ForCausalLM");
  if (kind.empty() || is_nested || takes_only_text || checkpoint.folder->is_component ||
      checkpoint.json_files.contains(preprocessor_config_name))
    return;
  // Without a tokenizer either, the folder is plainly a save of the weights alone.
  Finding& finding =
      findings.add(checkpoint.has(Part::tokenizer) ? Severity::warning : Severity::note, preprocessor_config_name,
                   "there are no settings for the {} processor, so AutoProcessor and pipelines raise", kind);
  finding.help = "call processor.save_pretrained on this folder";
}

void check_module_list(const Checkpoint& checkpoint, Findings& findings) {
  const Strings modules = filtered(checkpoint.folder->entries, is_module_folder);
  if (modules.empty() || checkpoint.json_files.contains(module_list_name)) return;
  Finding& finding =
      findings.add(Severity::warning, std::string(module_list_name),
                   "modules.json is absent, so sentence-transformers does not read {}", listing(modules));
  finding.details = {"It silently pools in its default way instead, and gives other embeddings."};
  finding.help = "copy it from the model that was trained; only it says whether the embeddings were normalized";
}

// Returns whether the base fills a gap. What it leaves open is reported once that is done.
bool check_against_base(const Context& context, Findings& findings) {
  auto completion = completion_of(context);
  if (!completion || !completion->obstacle.empty()) return false;
  findings.add(Severity::warning, completion->first_file, "the save lacks its {}", listing(completion->parts, 5)).fix =
      std::move(completion->fix);
  return true;
}

void check(const Context& context, Findings& findings) {
  const Checkpoint& checkpoint = context.checkpoint;
  const bool has_model = primary_set(checkpoint, Library::transformers) != nullptr;
  if (check_against_base(context, findings) || !checkpoint.folder->lone_file.empty()) return;
  check_training_state(context, findings);
  check_module_list(checkpoint, findings);
  if (primary_set(checkpoint, Library::diffusers) != nullptr && !checkpoint.has_config(Library::diffusers)) {
    // Single files are also published under that name, for from_single_file.
    findings
        .add(checkpoint.folder->is_component ? Severity::error : Severity::warning, config_name(),
             "config.json is absent, so from_pretrained cannot build the model")
        .help = "copy it from the model that was trained";
  }
  if (checkpoint.is_of_another_library()) return;
  if (has_model && !checkpoint.has_config(Library::transformers)) check_config(checkpoint, findings);
  if (!has_model && primary_set(checkpoint, Library::peft) == nullptr) return;
  check_tokenizer(context, findings);
  check_processor(context, findings);
  check_own_code(context, findings);
}

}  // namespace

Rule rule() {
  return {
      .name = "missing-file",
      .stage = Stage::text,
      .aspect = Aspect::files,
      .concern = Concern::withheld_file,
      .summary = "A config, tokenizer, processor, code or training file is absent.",
      .explanation =
          "The weights are whole, and the folder does not work for whoever downloads it. Half a tokenizer is an "
          "error. No tokenizer at all is a note, since weights are often saved alone. The modules that `auto_map` "
          "names are followed through their relative imports. What only a resumed run needs is a warning, which says "
          "whether resuming raises or silently goes on without it. A checkpoint saved with `save_only_model` is sound. "
          "One that still holds Trainer's `checkpoint-is-incomplete.txt` was stopped while it was written.",
      .cause =
          "Only the model was saved, or the tokenizer in place of the processor, or the files were copied by a list of "
          "names. Call `save_pretrained` on the tokenizer or processor too.",
      .advice = "copy the file from where the model was trained",
      .repair =
          "With `--output` and `--base`, the copy takes the config, tokenizer, processor, template and generation "
          "settings that it lacks from the base, if they fit the weights. Taking the tokenizer is unsafe if the "
          "embedding has more rows than the base's.",
      .messages = {"does not appear to have a file named configuration_",
                   "does not appear to have a file named modeling_",
                   "does not appear to have a file named tokenization_",
                   "does not appear to have a file named config.json",
                   "does not appear to have a file named preprocessor_config.json", "Can't load tokenizer for",
                   "no file named config.json found in directory", "No such file or directory*trainer_state.json",
                   "No such file or directory*optimizer.bin", "No such file or directory*scheduler.bin",
                   "Can't load image processor", "Can't load feature extractor",
                   "Couldn't instantiate the backend tokenizer", "Unrecognized processing class",
                   "No such file or directory*.py'", "TypeError: not a string",
                   "expected str, bytes or os.PathLike object, not NoneType", "Should have a `model_type` key",
                   "vocab_file*'NoneType' object has no attribute 'endswith'"},
      .check = check,
      .second_aspect = Aspect::training_state,
  };
}

}  // namespace ckpt_doctor::rules::missing_file
