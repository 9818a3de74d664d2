#include "analysis/loaders/unpicklers.hpp"
#include "engine/rule.hpp"

namespace ckpt_doctor::rules::unconvertible_pickle {
namespace {

void check(const Context& context, Findings& findings) {
  for (const WeightSet* set : context.primary_sets()) {
    for (const WeightFile& file : set->files) {
      if (!file.pickle) continue;
      std::vector<OpaqueEntry> entries = filtered(
          file.pickle->opaque, [](const OpaqueEntry& entry) { return entry.kind != OpaqueEntry::Kind::partial; });
      if (entries.empty()) continue;
      std::stable_partition(entries.begin(), entries.end(),
                            [](const auto& entry) { return entry.kind == OpaqueEntry::Kind::unusable; });
      const OpaqueEntry& worst = entries[0];
      // Whoever opens a lone file by its name may well expect what it holds.
      const Severity severity = worst.kind == OpaqueEntry::Kind::unusable && set->library != Library::none
                                    ? Severity::error
                                    : Severity::warning;
      Finding& finding = findings.add(severity, file.name, "{} {} {}, and cannot be converted", file.name,
                                      worst.name.empty() ? "is" : "holds", worst.what);
      if (!is_known_to_run_code(file))
        finding.help = "if you trust its source, load it in Python and save a state dict of dense tensors";
      if (worst.name.empty()) continue;
      Strings labels;
      for (const OpaqueEntry& entry : entries) {
        finding.tensors.push_back(entry.name);
        labels.push_back("is " + entry.what);
      }
      finding.details.push_back(summarize_names(finding.tensors, labels));
    }
  }
}

}  // namespace

Rule rule() {
  return {
      .name = "unconvertible-pickle",
      .stage = Stage::tensors,
      .summary = "A pickle holds something that safetensors cannot.",
      .explanation =
          "Sparse, quantized and meta tensors, TorchScript and whole pickled modules are no state dict that a "
          "loader can use, and are errors. Entries such as complex128 tensors or plain Python values may load, "
          "and are warnings. Either way the file is not converted, since that would drop them. A file that is named "
          "directly and holds no state dict is only noted as unchecked.",
      .cause =
          "`torch.save(model)` was called instead of `torch.save(model.state_dict())`, or the model was still on "
          "the meta device, or was pruned or quantized in place. Save a state dict of dense tensors.",
      .advice = "save the model again, as a state dict of plain tensors",
      .messages = {"Cannot copy out of meta tensor", "with TorchScript archives passed to",
                   "Expected state_dict to be dict-like", "_empty_affine_quantized",
                   "Creation of quantized tensor requires", "Cannot access storage of SparseTensorImpl"},
      .check = check,
  };
}

}  // namespace ckpt_doctor::rules::unconvertible_pickle
