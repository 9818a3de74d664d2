#include "engine/rule.hpp"
#include "rules/distributed/consolidation.hpp"

namespace ckpt_doctor::rules::unconsolidated_checkpoint {
namespace {

void check(const Context& context, Findings& findings) {
  const WeightSet* ranks = distributed_set(context.checkpoint);
  if (ranks == nullptr || has_own_weights(context, *ranks) || !missing_rank_files(context, *ranks).empty()) return;
  Finding& finding =
      findings.add(Severity::error, ranks->name(), "the weights exist only in {}", describe_ranks(*ranks));
  offer_consolidation(context, *ranks, finding);
}

}  // namespace

Rule rule() {
  return {
      .name = "unconsolidated-checkpoint",
      .stage = Stage::layout,
      .summary = "The weights exist only in the rank files of a DeepSpeed or FSDP run.",
      .explanation =
          "Loaders cannot read those. The rule is silent where the folder has usable weights of its own. Tensor, "
          "pipeline and expert parallel ZeRO saves, NVMe offload and FSDP1 flat parameters are recognised and "
          "refused.",
      .cause =
          "The run saved only its sharded state. For ZeRO-3 set `stage3_gather_16bit_weights_on_model_save`; for "
          "FSDP save the final model with `FULL_STATE_DICT`.",
      .repair =
          "The tensors are put together into safetensors, in shards of 5 GB, with the dtype of `--dtype`, else of "
          "the config, else of the training. What the class or the run keeps in float32 stays so. A PEFT run yields "
          "the adapter that PEFT would save. Choosing among several models or adapters in one save is unsafe. The rank "
          "files stay as they are, so training can resume.",
      .messages = {"no file named*found in directory", "use zero_to_fp32.py to recover weights"},
      .check = check,
      .reports = ThrownFault{DataFault::Kind::unequal_replicas, "check that all its files are from one save"},
  };
}

}  // namespace ckpt_doctor::rules::unconsolidated_checkpoint
