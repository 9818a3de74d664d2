#include "engine/rule.hpp"
#include "rules/adapter/lora_files.hpp"

namespace ckpt_doctor::rules::empty_adapter {
namespace {

void check(const Context& context, const WeightSet& adapter, Findings& findings) {
  if (!context.tensors(adapter).all().empty()) return;
  findings.add(Severity::error, adapter.name(), "{} holds no tensors, so the adapter does nothing", adapter.name())
      .help = "look for the adapter in an earlier checkpoint of the run";
}

}  // namespace

Rule rule() {
  return {
      .name = "empty-adapter",
      .stage = Stage::layout,
      .summary = "An adapter file holds no tensors.",
      .explanation = "PEFT and diffusers load it with a warning at most, and the result is the base model.",
      .cause =
          "The state dict was filtered twice, typically by patching `model.state_dict` with "
          "`get_peft_model_state_dict`, or its names carried torch.compile's prefix. Call `save_pretrained` on the "
          "unwrapped PEFT model, and nothing else.",
      .advice = "go back to an earlier checkpoint",
      .messages = {"Found missing adapter keys"},
      .check = both(on_adapter(check), on_lora_files(check)),
  };
}

}  // namespace ckpt_doctor::rules::empty_adapter
