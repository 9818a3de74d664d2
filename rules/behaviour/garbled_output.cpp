#include "rules/behaviour/figures.hpp"
#include "rules/behaviour/garbling.hpp"

namespace ckpt_doctor::rules::garbled_output {
namespace {

void check(const Context& context, Findings& findings) {
  for (const Trial& trial : *context.settings.trials) {
    std::optional<Garbling> found = garbling_in(trial);
    if (!found) continue;
    // An embedding model has no use for the head that it was pretrained with, or has trained it to do something else.
    if (context.checkpoint.json_files.contains(module_list_name) && trial.not_finite.empty() && found->layers.empty()) {
      leave_unchecked(context, trial, "a model of sentence-transformers need not predict text", findings);
      continue;
    }
    if (!found->doubt.empty()) leave_unchecked(context, trial, found->doubt, findings);
    Finding& finding = add_once(findings, found->severity, weights_name_of(context), found->message);
    const bool is_first = finding.details.empty();
    finding.details.push_back(figures_of(trial));
    if (is_first && !found->detail.empty()) finding.details.push_back(found->detail);
    finding.help = found->help;
  }
}

}  // namespace

Rule rule() {
  return {
      .name = "garbled-output",
      .stage = Stage::text,
      .aspect = Aspect::behaviour,
      .concern = Concern::garbled_text,
      .summary = "Under `--run`, the model cannot predict plain text, or cannot copy it.",
      .explanation =
          "It loads with every name and shape right, and then writes nonsense. The run measures its loss on a short "
          "passage, on a copy of that, and on a copy up to 2,000 positions later. It also tries other activations, "
          "RoPE bases and orders of the queries and keys, and looks for a layer that was never trained. Where a "
          "small, briefly trained or specialised model could look the same, the finding is a warning or a note that "
          "says so.",
      .cause =
          "A conversion swapped, transposed or misordered tensors, or took their bytes for another dtype. A load made "
          "up weights, and the model was saved again. Or the config or the tokenizer is another model's. Run the "
          "model from before each step, to find the one that broke it.",
      .trial_check = check,
  };
}

}  // namespace ckpt_doctor::rules::garbled_output
