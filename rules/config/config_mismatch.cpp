#include "rules/config/checks.hpp"

namespace ckpt_doctor::rules::config_mismatch {
namespace {

void check(const Context& context, const WeightSet& model, Findings& findings) {
  check_model_type(context, findings);
  check_fields(context, findings);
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
      .summary = "config.json says something that is not true of the weights, or that a loader refuses or misreads.",
      .explanation =
          "transformers refuses an absent or misspelt `model_type`, an unknown dtype or activation, a number in "
          "quotes, an empty `quantization_config`, and a `layer_types` of another length than there are layers. "
          "Version 5 also checks the type of every field. Version 4 silently ignores `rope_parameters` and other "
          "fields that 5 has renamed. vLLM, llama.cpp and mergekit refuse a wrapper's class in `architectures`. The "
          "rule also finds a `quantization_config` over plain float weights, and a config that describes millions of "
          "tensors. "
          "llama.cpp refuses a GGUF file that lacks a key of its architecture, or has one in another type.",
      .cause =
          "The config was edited by hand, saved from a wrapped model, kept from the quantized base after a merge, or "
          "written by transformers 5 for use with transformers 4.",
      .advice = "correct config.json, or copy it again from the model that was trained",
      .repair =
          "In a GGUF file, a whole number of another type is stored as u32. A value with one reading is spelled as "
          "transformers wants it, a stale `quantization_config` is removed, and renamed fields are repeated under "
          "their older names, if the target obeys those for the model type. The entries that `layer_types` has for "
          "prediction layers are removed. The rest of the file stays as it was.",
      .messages = {"GGML_ASSERT(hparams.n_expert_used",

                   "must be equal to the number of layer types",
                   "Supplied state dict for*does not contain `bitsandbytes__",
                   "Should have a `model_type` key",
                   "module 'torch' has no attribute",
                   "Validation error for field",
                   "does not recognize this architecture",
                   "Missing required keys in `rope_",
                   "ROPE_INIT_FUNCTIONS[*KeyError",
                   "unsupported operand type(s) for * or pow(): 'str' and",

                   "padding_idx*not supported between instances of",
                   "has no `quant_method` attribute",
                   "'NoneType' object has no attribute 'to_dict'",
                   "function*not found in ACT2FN",
                   "ACT2FN[*KeyError",
                   "activations.py*KeyError",
                   "must be equal to the number of `layer_types`",
                   "unsupported operand type(s) for *'Tensor' and 'str'",
                   "clamp() received an invalid combination of arguments - got (Tensor, float, dict)",
                   "must be tuple of ints,*got str",
                   "`rope_scaling` must be a dictionary with",
                   "key not found in model",
                   "has wrong type*but expected type",
                   "invalid n_rot",
                   "has wrong array length"},
      .check = both(on_transformers(check), format_faults(FormatFault::settings)),
  };
}

}  // namespace ckpt_doctor::rules::config_mismatch
