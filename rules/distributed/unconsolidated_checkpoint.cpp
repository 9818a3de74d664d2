#include "analysis/conversion/native.hpp"
#include "engine/rule.hpp"
#include "rules/distributed/consolidation.hpp"

namespace ckpt_doctor::rules::unconsolidated_checkpoint {
namespace {

// Whether the user has asked for weights that transformers can load.
bool wants_conversion(const Context& context, const WeightSet& ranks) {
  const Settings& settings = context.settings;
  const auto finds_nothing = [&](const Loader& loader) {
    return contains(settings.targets, loader.id) && contains(loader.libraries, Library::transformers) &&
           loader.pick(context.checkpoint) == nullptr;
  };
  // Mistral's safetensors can be cast as they are, and Meta's pickles cannot.
  const bool is_reshaped = (settings.dtype || settings.max_shard_size) && &ranks == distributed_set(context.checkpoint);
  return std::ranges::any_of(all_loaders(), finds_nothing) ||
         (settings.is_copied && (settings.base.is_named || is_reshaped));
}

// A save that works as it is, for another library or from a subfolder, is no fault until then.
bool note_if_usable(const Context& context, const WeightSet& ranks, Findings& findings) {
  const Distribution& distribution = ranks.distribution.value();
  const bool is_exported = !distribution.exported_to.empty() && !context.settings.writes_elsewhere;
  const bool is_read = &ranks != distributed_set(context.checkpoint);  // as the set of another library
  const bool is_native =
      !distribution.own_library.empty() && (is_read || !context.checkpoint.describes(Library::transformers));
  if (wants_conversion(context, ranks) || (!is_exported && !is_native)) return false;
  const std::string why = is_exported ? fmt::format("the weights that load are in {}/", distribution.exported_to)
                                      : fmt::format("the weights are for {}", distribution.own_library);
  Finding& finding =
      findings.add(Severity::note, ranks.name(), "{}, and from_pretrained cannot read {}", why, describe_ranks(ranks));
  offer_consolidation(context, ranks, finding);
  if (const auto fix = std::exchange(finding.fix, std::nullopt))
    finding.help = fmt::format("ckpt-doctor check {} --fix{} --target transformers5 converts them",
                               shell_path(context.checkpoint.path()), fix->is_safe() ? "" : " --unsafe-fixes");
  if (is_read) return true;
  for (const Aspect aspect : {Aspect::architecture, Aspect::values}) findings.unchecked(aspect, why);
  return true;
}

void report(const Context& context, const WeightSet& ranks, Findings& findings) {
  Finding& finding = findings.add(Severity::error, ranks.name(), "the weights exist only in {}", describe_ranks(ranks));
  offer_consolidation(context, ranks, finding);
}

void report_part(const Checkpoint& checkpoint, Findings& findings) {
  Finding& finding =
      findings.add(Severity::error, checkpoint.folder->lone_file.empty() ? "." : checkpoint.folder->lone_file,
                   "this is only a part of the trainer's save in the folder above");
  finding.help = "ckpt-doctor check " + shell_path(parent_of(checkpoint.folder->resolved_path));
}

void check(const Context& context, Findings& findings) {
  if (context.checkpoint.folder->is_part_of_save) return report_part(context.checkpoint, findings);
  const WeightSet* ranks = distributed_set(context.checkpoint);
  if (ranks == nullptr) {
    const auto mistral = conversion::convertible_mistral_set(context.checkpoint);
    if (mistral && !note_if_usable(context, *mistral, findings)) report(context, *mistral, findings);
  } else if (!has_own_weights(context, *ranks) && missing_rank_files(context, *ranks).empty() &&
             !note_if_usable(context, *ranks, findings)) {
    report(context, *ranks, findings);
  }
}

}  // namespace

Rule rule() {
  return {
      .name = "unconsolidated-checkpoint",
      .stage = Stage::layout,
      .summary = "The weights exist only in a trainer's own files.",
      .explanation =
          "Loaders cannot read the rank files of DeepSpeed, FSDP, verl, Megatron-Core, torchtitan or Lightning. The "
          "rule is silent where the folder has usable weights of its own. Meta's and Mistral's formats work in their "
          "own libraries, so they are a fault only for a named target that cannot load them. DeepSpeed's pipelines, "
          "NVMe offload and FSDP1 flat parameters are recognised and refused. So is a family of models that has no "
          "tested map, and a setting that changes the model in a way that no map follows.",
      .cause =
          "The run saved only its sharded state. For ZeRO-3 set `stage3_gather_16bit_weights_on_model_save`; for "
          "FSDP save the final model with `FULL_STATE_DICT`; for verl add `hf_model` to `save_contents`.",
      .repair =
          "The tensors are put together into safetensors, under the names that transformers saves, with the dtype of "
          "`--dtype`, else of the config, else of the training. What the class or the run keeps in float32 stays so. "
          "The config comes from beside the save or from `--base`; writing one from the trainer's arguments is "
          "unsafe. A PEFT run yields the adapter that PEFT would save. Choosing among several models or adapters in "
          "one save is unsafe. The rank files stay as they are, so training can resume.",
      .messages = {"no file named*found in directory",
                   "Can't find 'adapter_config.json'",
                   "use zero_to_fp32.py to recover weights",
                   "is not a model state checkpoint",
                   "zero_to_fp32 does not support",
                   "Unable to find 'latest' file at",
                   "can't find *_optim_states.pt files in directory",
                   "Required universal_checkpoint_info state is missing",
                   "while merging tp slices",
                   "before loading ShardedTensor",
                   "fsdp_config.json does not exist",
                   "'DeviceMesh' object has no attribute '_layout'",
                   "No module named 'torch.distributed._mesh_layout'",
                   "Incomplete Hugging Face model output",
                   "is not a distributed checkpoint",
                   "Unknown parameter name: module.",
                   "Unable to import Megatron",
                   "Unable to import required Megatron modules",
                   "Checkpoint does not specify argument",
                   "Loader exited, exiting saver",
                   "Could not find run_config.yaml",
                   "No such file or directory*common.pt",
                   "Missing key in checkpoint state_dict",
                   "Expected * of '*_optim_states.pt'"},
      .check = check,
      .reports = ThrownFault{DataFault::Kind::unequal_replicas, "check that all its files are from one save"},
  };
}

}  // namespace ckpt_doctor::rules::unconsolidated_checkpoint
