#include "analysis/context/affected_loaders.hpp"
#include "analysis/weights/soundness.hpp"
#include "engine/rule.hpp"

namespace ckpt_doctor::rules::partial_tensor {
namespace {

void check(const Context& context, Findings& findings) {
  for (const WeightSet& set : context.checkpoint.sets) {
    if (set.layout == Layout::distributed) continue;
    const std::vector<const Tensor*> parts = partial_tensors(context, set);
    Strings names = names_of(parts);
    Strings labels = shapes_of(parts);
    for (const WeightFile& file : set.files) {
      for (const OpaqueEntry& entry : file.opaque()) {
        if (entry.kind != OpaqueEntry::Kind::partial) continue;
        names.push_back(entry.name);
        labels.push_back("is " + entry.what);
      }
    }
    if (names.empty()) continue;
    Finding& finding =
        findings.add(severity_of_damage(context, set), set.name(), "{}: {} flattened or cut to one rank's part",
                     describe(set), count_is(names.size(), "tensor"));
    finding.list_tensors(names, labels, "The other ranks' values are not in this file.");
    finding.help =
        "call accelerator.get_state_dict(model), or get_model_state_dict with full_state_dict=True, on every rank, and "
        "save the result on rank 0";
  }
}

}  // namespace

Rule rule() {
  return {
      .name = "partial-tensor",
      .stage = Stage::files,
      .summary = "Tensors hold one rank's part of their weights.",
      .explanation =
          "A pickled DTensor declares the full shape and stores some rows; transformers 5 loads it without an "
          "error. A rank-local save has a short first dimension, and FSDP1's inner module gives flattened pieces. "
          "The other ranks' values are not in the file, so nothing is reshaped.",
      .cause =
          "One rank saved its own state dict. Call `get_model_state_dict(model, "
          "options=StateDictOptions(full_state_dict=True, cpu_offload=True))` or `accelerator.get_state_dict(model)` "
          "on every rank, on the outermost FSDP module, and save the result on rank 0.",
      .advice = "go back to the trainer's rank files",
      .messages = {"Attempted to access the data pointer on an invalid python storage",
                   "got mixed torch.Tensor and DTensor", "Unsupported global: GLOBAL torch.distributed.tensor.DTensor",
                   "'weight' must be 2-D", "does not have a sharding strategy registered",
                   "'DeviceMesh' object has no attribute", "size mismatch"},
      .check = check,
  };
}

}  // namespace ckpt_doctor::rules::partial_tensor
