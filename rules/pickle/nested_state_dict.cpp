#include "analysis/weights/rewriting.hpp"
#include "engine/rule.hpp"

namespace ckpt_doctor::rules::nested_state_dict {
namespace {

void check(const Context& context, Findings& findings) {
  for (const WeightSet* set : context.primary_sets()) {
    for (const WeightFile& file : set->files) {
      if (!file.pickle || file.rewrite || file.pickle->nested_under.empty()) continue;
      // For a Lightning or other training file, this is the normal layout.
      const Severity severity = set->library == Library::none ? Severity::warning : Severity::error;
      Finding& finding =
          findings.add(severity, file.name, "{} keeps its weights under the key {}, where loaders do not look",
                       file.name, file.pickle->nested_under);
      if (!file.pickle->siblings.empty())
        finding.details.push_back("The file also holds these, which the repair leaves out: " +
                                  listing(file.pickle->siblings, 6));
      finding.fix = conversion(context, *set);
      if (finding.fix) finding.fix->summary = "take the weights out, as safetensors";
    }
  }
}

}  // namespace

Rule rule() {
  return {
      .name = "nested-state-dict",
      .stage = Stage::tensors,
      .summary = "The weights sit one level down, in a training dictionary.",
      .explanation =
          "Loaders take the outer keys for tensor names, find none of the model's, and leave the whole model at "
          "its initial values with only a log line.",
      .cause =
          "A training loop saved `{\"state_dict\": ..., \"epoch\": ...}` under a name that loaders read. Save the "
          "model with `save_pretrained`, and the rest under another name.",
      .repair =
          "The weights are written as safetensors; the rest stays in the original. This is unsafe when the "
          "dictionary also holds optimizer state or a second state dict.",
      .messages = {"Unexpected key(s) in state_dict:*\"state_dict\"", "were not used when initializing*'state_dict'"},
      .check = check,
  };
}

}  // namespace ckpt_doctor::rules::nested_state_dict
