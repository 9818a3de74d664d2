#include "rules/targets/checks.hpp"

namespace ckpt_doctor::rules::unsupported_by_target {
namespace {

void check_model(const Context& context, const WeightSet& model, const Loader& loader, Findings& findings) {
  Target target = target_for(loader, context.checkpoint.config());
  if (!check_class(context, model, target, findings)) return;
  if (check_scheme(context, model, target, findings)) check_names(context, model, target, findings);
  check_prediction_layers(context, model, target, findings);
  check_text_side(context, target, findings);
}

void check_loader(const Context& context, const Loader& loader, Findings& findings) {
  const Checkpoint& checkpoint = context.checkpoint;
  const auto leave = [&](std::string_view why) {
    findings.unchecked(Aspect::targets, fmt::format(fmt::runtime(why), loader.name));
  };
  // The other rules judge a GGUF file as llama.cpp does, and an adapter or a pipeline as its own library does.
  if ((loader.reads_gguf && checkpoint.has_gguf() && checkpoint.sets.empty()) ||
      (loader.is_default && loader.transformers_major == 0))
    return;
  const WeightSet* set = loader.pick(checkpoint);
  if (const WeightSet* adapter = primary_set(checkpoint, Library::peft); set == nullptr && adapter != nullptr) {
    if (loader.has_table && adapter->is_intact()) check_adapter(context, *adapter, loader, findings);
    if (!adapter->is_intact()) leave("the adapter that {} would load cannot be read");
    return;
  }
  if (set == nullptr || !set->is_intact()) return leave("there are no readable weights that {} finds by itself");
  if (set->library != Library::transformers || !checkpoint.describes(Library::transformers))
    return leave("{} was only tried on the models of transformers");
  if (loader.transformers_major != 0) return check_release(context, *set, loader, findings);
  if (!loader.has_table) return leave("of {}, only the reading of files is known");
  if (contains(loader.libraries, Library::mistral)) check_files_for_vllm(context, *set, loader, findings);
  check_model(context, *set, loader, findings);
}

void check(const Context& context, Findings& findings) {
  for (const Loader& loader : all_loaders()) {
    if (contains(context.settings.targets, loader.id)) check_loader(context, loader, findings);
  }
}

}  // namespace

Rule rule() {
  return {
      .name = "unsupported-by-target",
      .stage = Stage::model,
      .aspect = Aspect::targets,
      .summary = "A loader that `--target` names does not take this model, or makes another model of it.",
      .explanation =
          "The model may be sound. The target lacks its class or its quantization scheme, refuses or drops some of its "
          "tensors, or needs a file or a setting that transformers does without. llama.cpp's converter also counts "
          "prediction layers that are not stored, and llama.cpp then refuses the result. vLLM refuses some adapters, "
          "and silently leaves out parts of others. A class or a name that the tables do not have is reported as not "
          "checked.",
      .cause =
          "Each loader has its own code for each class. Saving with transformers also drops the prediction layers of "
          "a model, and keeps their count in config.json.",
      .advice = "use another version of the target, or a form of the model that it takes",
      .repair =
          "An absent `architectures` is filled in, and a head that only repeats the embedding is tied to it. Lost "
          "prediction layers are copied from `--base`, or else their count is set to 0. An adapter's names are changed "
          "to those that vLLM applies, which is unsafe.",
      .messages = {"Model architectures*are not supported for now", "was supported in vLLM until",
                   "is not supported in-tree anymore", "Unknown quantization method", "Cannot find any model weights",
                   "does not support LoRA yet", "does not yet support DoRA", "is unsupported LoRA weight",
                   "is greater than max_lora_rank", "vLLM only supports modules_to_save", "expected target modules in",
                   "hf-to-gguf:Model*is not supported", "Quant method is not yet supported",
                   "BPE pre-tokenizer was not recognized", "File not found:*tokenizer.model"},
      .check = check,
      .trial_check = check_pre_tokenizer,
  };
}

}  // namespace ckpt_doctor::rules::unsupported_by_target
