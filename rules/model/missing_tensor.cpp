#include <array>
#include <unordered_set>

#include "analysis/context/audits.hpp"
#include "analysis/loaders/name_tables.hpp"
#include "analysis/loaders/sentence_modules.hpp"
#include "analysis/weights/siblings.hpp"
#include "engine/rule.hpp"
#include "engine/versions.hpp"
#include "rules/model/nearest_class.hpp"
#include "rules/pickle/training_file.hpp"

namespace ckpt_doctor::rules::missing_tensor {
namespace {

using architecture::Absence;

Strings absent_names(const Context& context, const WeightSet& model, const Audit& audit, Absence kind,
                     const Findings& findings) {
  if (audit.missing.empty()) return {};
  // The pickle's other entries may be just these; unconvertible-pickle names them.
  std::unordered_set<std::string_view> opaque;
  for (const WeightFile& file : model.files) {
    for (const OpaqueEntry& entry : file.opaque()) opaque.insert(entry.name);
  }
  Strings names;
  for (const architecture::Missing& missing : audit.missing) {
    const bool is_output = missing.absence == Absence::pooler && embeds_with_pooler(context.checkpoint);
    if ((is_output ? Absence::damage : missing.absence) == kind && !findings.ignores(missing.name) &&
        !opaque.contains(missing.name))
      names.push_back(missing.name);
  }
  return names;
}

void note_harmless(const Context& context, const WeightSet& model, Findings& findings) {
  constexpr std::array<std::pair<Absence, std::string_view>, 3> effects{{
      {Absence::rebuilt, "the loader computes the values"},
      {Absence::unused, "no output is affected"},
      {Absence::pooler, "only pooler_output is random"},
  }};
  const Audit& audit = audit_of(context, model);
  for (const auto& [kind, effect] : effects) {
    Strings names = absent_names(context, model, audit, kind, findings);
    if (names.empty()) continue;
    Finding& finding =
        findings.add(Severity::note, model.name(), "{} of {} {} not stored; {}", count_of(names.size(), "tensor"),
                     audit.class_name, names.size() == 1 ? "is" : "are", effect);
    finding.list_tensors(std::move(names));
  }
}

// Whether the other version of transformers computes all of these tensors.
bool are_rebuilt_by_other(const Context& context, const WeightSet& model, Version version, const Strings& names,
                          const Findings& findings) {
  const Version other = version == Version::transformers4 ? Version::transformers5 : Version::transformers4;
  const Strings rebuilt = absent_names(context, model, audit_of(context, model, other), Absence::rebuilt, findings);
  const std::unordered_set<std::string_view> known(rebuilt.begin(), rebuilt.end());
  return std::ranges::all_of(names, [&](const std::string& name) { return known.contains(name); });
}

std::string effect_on(const Model& model) {
  if (model.is_strict) return model.loader + " refuses the model.";
  return model.weights->library == Library::diffusers
             ? "diffusers logs a warning, and the model then fails or has random values."
             : "transformers logs a warning and fills in random values.";
}

bool report(const Context& context, const Model& model, const Audit& audit, Version version, Absence kind,
            Findings& findings) {
  const WeightSet& set = *model.weights;
  Strings names = absent_names(context, set, audit, kind, findings);
  if (names.empty()) return false;
  const bool is_for_training = std::ranges::all_of(
      names, [](const std::string& name) { return name_tables().used_only_in_training.match(name); });
  Finding& finding = findings.add(is_for_training ? Severity::note : severity_under(context, version, model.at_worst),
                                  set.name(), "{} that {} needs{} {} not stored",
                                  count_of(names.size(), kind == Absence::layer ? "layer" : "tensor"), audit.class_name,
                                  qualifier(context, version), names.size() == 1 ? "is" : "are");
  finding.details = {summarize_lost(names, context.tensors(set)), effect_on(model)};
  finding.help = audit.advice;
  if (are_rebuilt_by_other(context, set, version, names, findings)) {
    finding.severity = affected_versions(context, writer_version(context), version).severity;
    finding.details.back() = fmt::format("The other version computes that, and {} does not.", name_of(version));
  }
  if (is_for_training) finding.details.emplace_back("Only training uses that, so inference is not affected.");
  if (!is_for_training) note_version(context, version, finding);
  finding.tensors = std::move(names);
  return true;
}

void report_nearest(const Context& context, const WeightSet& model, NearestClass nearest, Findings& findings) {
  std::erase_if(nearest.missing, [&](const std::string& name) {
    return findings.ignores(name) || name_tables().pretraining_parts.match(name);
  });
  if (nearest.missing.empty()) return;
  Finding& finding = findings.add(nearest.severity_of_missing, model.name(), "{} that {} needs {} not stored",
                                  count_of(nearest.missing.size(), "tensor"), nearest.audit->class_name,
                                  nearest.missing.size() == 1 ? "is" : "are");
  finding.details = {summarize_lost(nearest.missing, context.tensors(model)), nearest.doubt};
  finding.tensors = std::move(nearest.missing);
}

void report_odd_layers(const Context& context, const Model& model, Findings& findings) {
  const std::string& name = model.weights->name();
  OddLayers odd = compare_siblings(model.layers());
  std::ranges::move(
      absent_names(context, *model.weights, model.audit(writer_version(context)), Absence::uneven, findings),
      std::back_inserter(odd.absent_tensors));
  if (!odd.too_few.empty()) findings.add(Severity::warning, name, "{}", odd.too_few);
  if (!odd.absent_members.empty()) {
    findings
        .add(Severity::warning, name, "the numbering has a gap: nothing is stored under {}",
             summarize_names(odd.absent_members))
        .tensors = odd.absent_members;
  }
  if (!odd.absent_tensors.empty()) {
    findings
        .add(Severity::warning, name, "one layer lacks what its siblings have: {}", summarize_names(odd.absent_tensors))
        .tensors = odd.absent_tensors;
  }
}

void check(const Context& context, const Model& model, Findings& findings) {
  const WeightSet& set = *model.weights;
  for_either_version(context, model, [&](const Audit& audit, Version version) {
    const bool lacks_layers = report(context, model, audit, version, Absence::layer, findings);
    return report(context, model, audit, version, Absence::damage, findings) || lacks_layers;
  });
  if (is_decided(model.audit(writer_version(context))) && findings.found.empty()) note_harmless(context, set, findings);
  const NearestClass nearest = nearest_class(context, set);
  if (nearest.audit == nullptr) return report_odd_layers(context, model, findings);
  // The other version has said it, and only as a note.
  std::erase_if(findings.found, [](const Finding& finding) { return finding.severity == Severity::note; });
  if (findings.found.empty()) report_nearest(context, set, nearest, findings);
}

}  // namespace

Rule rule() {
  return {
      .name = "missing-tensor",
      .stage = Stage::model,
      .summary = "A tensor that the architecture needs is not stored.",
      .explanation =
          "transformers gives it random values and says so only in a log line. The expected tensors come from a table "
          "of its architectures and those of diffusers. A class that is unknown or has its own code is compared with "
          "the built-in class of its model type. Where there is none, fewer layers than the config counts, a gap in "
          "their numbering, and a layer that lacks what its siblings have are warnings. A tensor that only training "
          "uses, such as wav2vec2's mask embedding, is a note. So are fixed sinusoids and buffers that the loader "
          "computes, a pooler that the class never uses, and the whole pooler of a base model. "
          "llama.cpp refuses a GGUF file that lacks one.",
      .cause =
          "A conversion or merge dropped it, the config is from a larger model, or an untied head was taken for a "
          "tied one. The values are not here, and setting `tie_word_embeddings` would only hide a lost head.",
      .advice = "copy the save again with its own config.json, or go back to an earlier checkpoint",
      .messages = {"unable to find tensor", "were not initialized from the model checkpoint",
                   "Missing key(s) in state_dict", "Following weights were not initialized from checkpoint",
                   "| MISSING", "Cannot copy out of meta tensor", ".experts.*| MISMATCH | Reinit due to size",
                   "error loading model: missing tensor", "check_tensor_dims: tensor*not found"},
      .check = both(on_tensors(check), on_primary_sets(check_whole_model)),
  };
}

}  // namespace ckpt_doctor::rules::missing_tensor
