#include "analysis/loaders/sentence_modules.hpp"
#include "analysis/weights/soundness.hpp"
#include "engine/rule.hpp"
#include "formats/json/json.hpp"
#include "rules/layout/gathering.hpp"
#include "rules/layout/unread_weights.hpp"

namespace ckpt_doctor::rules::no_weights {
namespace {

void check_staged_removal(const Checkpoint& checkpoint, Findings& findings) {
  const Strings& removed = checkpoint.folder->staged.value().removed_weights;
  if (removed.empty()) {
    if (checkpoint.expects_weights()) findings.unchecked(Aspect::layout, "no weights are staged");
    return;
  }
  findings.add(Severity::error, removed[0], "this commit removes {}, and leaves no weights", listing(removed)).help =
      "git add the files that replace them: git commit -a does not add new files";
}

void check_absence(const Checkpoint& checkpoint, Findings& findings) {
  if (!weight_files_in(checkpoint).empty() || !checkpoint.folder->unread_files.empty() || checkpoint.has_gguf() ||
      only_joins_components(checkpoint) || checkpoint.folder->is_part_of_save)
    return;
  if (checkpoint.folder->staged) return check_staged_removal(checkpoint, findings);
  if (!checkpoint.expects_weights()) return;
  const std::string config =
      config_name(checkpoint.has_config(Library::transformers) ? Library::transformers : Library::peft);
  findings.add(Severity::error, config, "there is a {}, and there are no weights", config).help =
      "the save probably raised after writing it; paste the job's error into ckpt-doctor explain";
}

void check(const Context& context, Findings& findings) {
  const Checkpoint& checkpoint = context.checkpoint;
  for (const std::string& component : checkpoint.folder->absent_components) {
    findings.add(Severity::error, component, "the component {} is absent, or its folder is empty", component).help =
        "copy or download that folder";
  }
  check_absence(checkpoint, findings);
  check_file_names(context, findings);
  // The later rule that gathers numbered files must get its turn. Its fix takes these findings away.
  if (!findings.found.empty() && checkpoint.folder->absent_components.empty() && !gatherings_of(context).empty()) {
    for (Finding& finding : findings.found) finding.blocks_repair = false;
  }
  for (const WeightSet* set : context.primary_sets()) {
    // A pipeline says this for all of its components at once.
    if (!set->variant.empty() && !set->is_configured && !checkpoint.folder->is_component &&
        set->library != Library::none && set->library != Library::peft) {
      findings.add(set->library == Library::diffusers ? Severity::warning : Severity::note, set->name(),
                   "there are only variants of the weights, so from_pretrained needs `variant={}`",
                   json::quote(set->variant));
    }
    const auto holds_nothing = [](const WeightFile& file) { return file.tensors.empty() && file.opaque().empty(); };
    if (set->library != Library::peft && set->is_intact() && std::ranges::all_of(set->files, holds_nothing)) {
      findings.add(Severity::error, set->name(), "{} holds no tensors", set->name()).help = "save the model again";
    }
  }
}

}  // namespace

Rule rule() {
  return {
      .name = "no-weights",
      .stage = Stage::layout,
      .summary = "A config promises a model, and a loader finds no weights for it.",
      .explanation =
          "The folder has no weights, or has them under a name that its own library or a `--target` does not look "
          "for, or a pipeline lacks a component that it names. PEFT reads no shards, and diffusers no `.bin` shards. "
          "Where the config may be another tool's, a file under a name of its own is a warning. The weights of a "
          "library that ckpt-doctor recognises, such as LitGPT's, are a fault only for a named target. "
          "Under `--staged`, a repository that has no weights yet passes, and a commit that removes the last ones "
          "fails.",
      .cause =
          "`save_pretrained` writes the config first, so a save that raised, often over shared tensors, leaves "
          "just that. Look for the error in the job's log, and paste it into `ckpt-doctor explain`.",
      .advice = "copy the weights in, or save the model again",
      .repair =
          "An adapter's shards are joined, and diffusers' `.bin` shards converted. An unsafe fix gives the only "
          "weights in the folder the name that the library looks for.",
      .messages = {"no file named*found in directory", "appear to have a file named pytorch_model",
                   "to have a file named model.safetensors", "to have a file named diffusion_pytorch",
                   "Can't find a valid checkpoint at"},
      .check = check,
      .shows_during_save = true,
  };
}

}  // namespace ckpt_doctor::rules::no_weights
