#include <unordered_set>

#include "engine/audits.hpp"
#include "engine/rule.hpp"
#include "loaders/name_tables.hpp"
#include "rules/model/siblings.hpp"
#include "rules/versions.hpp"

namespace ckpt_doctor::rules::missing_tensor {
namespace {

bool report(const Context& context, const WeightSet& model, const Audit& audit, Version version, Findings& findings) {
  if (audit.missing.empty()) return false;
  // The pickle's other entries may be just these; unconvertible-pickle names them.
  std::unordered_set<std::string_view> opaque;
  for (const WeightFile& file : model.files) {
    for (const OpaqueEntry& entry : file.opaque()) opaque.insert(entry.name);
  }
  Strings names;
  for (const architecture::Missing& missing : audit.missing) {
    if (!findings.ignores(missing.name) && !opaque.contains(missing.name)) names.push_back(missing.name);
  }
  if (names.empty()) return false;
  const bool is_for_training = std::all_of(names.begin(), names.end(), [](const std::string& name) {
    return name_tables().used_only_in_training.match(name);
  });
  Finding& finding = findings.add(is_for_training ? Severity::note : severity_under(context, version), model.name(),
                                  "{} that {} needs{} {} not stored", count_of(names.size(), "tensor"),
                                  audit.class_name, qualifier(context, version), names.size() == 1 ? "is" : "are");
  finding.details = {summarize_lost(names, context.tensors(model)),
                     "transformers fills in random values, and only logs it."};
  if (is_for_training) finding.details.emplace_back("Only training uses that, so inference is not affected.");
  if (!is_for_training) note_version(context, version, finding);
  finding.tensors = std::move(names);
  return true;
}

void check(const Context& context, const WeightSet& model, Findings& findings) {
  for_either_version(context, model, [&](const Audit& audit, Version version) {
    return report(context, model, audit, version, findings);
  });
  const OddSiblings odd = compare_siblings(context, model);
  if (!odd.absent_members.empty()) {
    findings
        .add(Severity::warning, model.name(), "the numbering has a gap: nothing is stored under {}",
             summarize_names(odd.absent_members))
        .tensors = odd.absent_members;
  }
  if (!odd.absent_tensors.empty()) {
    findings
        .add(Severity::warning, model.name(), "one layer lacks what its siblings have: {}",
             summarize_names(odd.absent_tensors))
        .tensors = odd.absent_tensors;
  }
}

}  // namespace

Rule rule() {
  return {
      .name = "missing-tensor",
      .stage = Stage::model,
      .summary = "A tensor that the architecture needs is not stored.",
      .explanation =
          "transformers gives it random values and says so only in a log line. The expected tensors come from a "
          "table of its architectures. For an unknown one, gaps in the numbering of layers or experts and a layer "
          "that lacks what its siblings have are warnings. A tensor that only training uses, such as wav2vec2's mask "
          "embedding, is a note.",
      .cause =
          "A conversion or merge dropped it, the config is from a larger model, or an untied head was taken for a "
          "tied one. The values are not here, and setting `tie_word_embeddings` would only hide a lost head.",
      .messages = {"were not initialized from the model checkpoint", "Missing key(s) in state_dict",
                   "Following weights were not initialized from checkpoint", "| MISSING",
                   ".experts.*| MISMATCH | Reinit due to size"},
      .check = on_model(check),
  };
}

}  // namespace ckpt_doctor::rules::missing_tensor
