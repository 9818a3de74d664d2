#include "ckpt_doctor/engine/rule.hpp"
#include "ckpt_doctor/loaders/name_tables.hpp"
#include "soundness.hpp"

namespace ckpt_doctor::rules::no_weights {
namespace {

// Weights under a name of their own, which may be meant for another loader.
Strings other_weight_files(const Checkpoint& checkpoint) {
  Strings names;
  for (const WeightSet& set : checkpoint.sets) names.push_back(set.name());
  for (const WeightFile& file : checkpoint.other_pickles) {
    const bool is_full_model = file.name == "pytorch_model_fsdp.bin";
    if (is_full_model ||
        (!has(file.name, "/") && !name_tables().is_training_state(file.name) && !file.name.ends_with(".pkl")))
      names.push_back(file.name);
  }
  return names;
}

void check_absence(const Checkpoint& checkpoint, Findings& findings) {
  const std::string config = checkpoint.json_file("config.json") != nullptr ? "config.json" : "adapter_config.json";
  const Strings others = other_weight_files(checkpoint);
  if (checkpoint.staged) {
    const Strings& removed = checkpoint.staged->removed_weights;
    if (removed.empty() || !others.empty()) return;
    findings.add(Severity::error, removed[0], "this commit removes {}, and leaves no weights", listing(removed)).help =
        "git add the files that replace them: git commit -a does not add new files";
  } else if (!checkpoint.expects_weights()) {
    return;
  } else if (others.empty()) {
    findings.add(Severity::error, config, "there is a {}, and there are no weights", config).help =
        "the save probably raised after writing it; paste the job's error into ckpt-doctor explain";
  } else {
    findings
        .add(Severity::warning, config, "from_pretrained finds no weights: it does not look for {}", listing(others))
        .help = fmt::format("ckpt-doctor check {} --fix --output DIR writes a pickle as model.safetensors",
                            shell_quote(join_path(checkpoint.folder, others[0])));
  }
}

void check(const Context& context, Findings& findings) {
  const Checkpoint& checkpoint = context.checkpoint;
  for (const std::string& component : checkpoint.absent_components) {
    findings.add(Severity::error, component, "the component {} is absent, or its folder is empty", component).help =
        "copy or download that folder";
  }
  const auto is_loadable = [](const WeightSet& set) { return set.family != Family::standalone; };
  if (std::none_of(checkpoint.sets.begin(), checkpoint.sets.end(), is_loadable) && checkpoint.unchecked.empty() &&
      checkpoint.components.empty())
    check_absence(checkpoint, findings);

  for (const WeightSet* set : context.primary_sets()) {
    const auto holds_nothing = [](const WeightFile& file) { return file.tensors.empty() && file.opaque().empty(); };
    if (set->family != Family::adapter && set->is_intact() &&
        std::all_of(set->files.begin(), set->files.end(), holds_nothing)) {
      findings.add(Severity::error, set->name(), "{} holds no tensors", set->name()).help = "save the model again";
    }
  }
}

}  // namespace

Rule rule() {
  return {
      .name = "no-weights",
      .stage = Stage::layout,
      .summary = "A config promises a model, and its weights are not there.",
      .explanation =
          "The folder has no weight file that a loader looks for, or a pipeline lacks a component that it names. "
          "Under `--staged`, a repository that has no weights yet passes, and a commit that removes the last ones "
          "fails.",
      .cause =
          "`save_pretrained` writes the config first, so a save that raised, often over shared tensors, leaves "
          "just that. Look for the error in the job's log, and paste it into `ckpt-doctor explain`.",
      .messages = {"no file named*found in directory", "does not appear to have a file named"},
      .check = check,
  };
}

}  // namespace ckpt_doctor::rules::no_weights
