#include "rules/config/checks.hpp"

namespace ckpt_doctor::rules::config_mismatch {
namespace {

void check(const Context& context, const WeightSet& model, Findings& findings) {
  check_size(context, model, findings);
  check_class_name(context, model, findings);
  check_quantization(context, model, findings);
  check_layer_types(context, findings);
  check_rope(context, findings);
}

}  // namespace

Rule rule() {
  return {
      .name = "config-mismatch",
      .stage = Stage::model,
      .summary = "config.json says something that is not true of the weights, or that a loader misreads.",
      .explanation =
          "It names a wrapper's class, which vLLM, llama.cpp and mergekit refuse; or it has a "
          "`quantization_config` over plain float weights; or its `layer_types` has another length than there are "
          "layers; or it describes millions of tensors; or it keeps its RoPE settings only in `rope_parameters`, which "
          "transformers 4 silently "
          "ignores.",
      .cause =
          "The config was saved from a wrapped model, or kept from the quantized base after a merge, or edited "
          "for another layer count, or written by transformers 5 for use with transformers 4.",
      .repair =
          "The class name is corrected, the stale `quantization_config` removed, and the RoPE settings repeated "
          "under their older names. The rest of the file stays as it was.",
      .messages = {"Model architectures*are not supported", "must be equal to the number of layer types",
                   "Supplied state dict for*does not contain `bitsandbytes__"},
      .check = on_model(check),
  };
}

}  // namespace ckpt_doctor::rules::config_mismatch
