#include "analysis/context/targets.hpp"
#include "analysis/loaders/name_tables.hpp"
#include "analysis/weights/siblings.hpp"
#include "engine/rule.hpp"
#include "engine/versions.hpp"

namespace ckpt_doctor::rules::unexpected_tensor {
namespace {

// Returns whether there was any to report.
bool report(const Context& context, const Model& model, const Audit& audit, Version version, bool are_skipped,
            Findings& findings) {
  const WeightSet& set = *model.weights;
  const auto targets = version == writer_version(context) ? targets_of(context, set) : std::vector<Target>();
  Strings names;
  Strings refusing;
  for (const architecture::Unexpected& extra : audit.unexpected) {
    const Tensor& tensor = *context.tensors(set).all()[extra.stored];
    if (findings.ignores(tensor.name)) continue;
    bool is_refused = model.is_strict;
    for (const Target& target : targets) {
      if (target.of_extra(tensor.name, extra.skipped_by_loader, context.checkpoint.config()) != Outcome::refuses)
        continue;
      is_refused = true;
      if (!contains(refusing, target.name())) refusing.push_back(target.name());
    }
    // An empty tensor is a marker, and holds nothing that could be lost.
    const bool is_skipped = !is_refused && (extra.skipped_by_loader || tensor.element_count() == 0 ||
                                            name_tables().pretraining_parts.match(tensor.name));
    if (is_skipped == are_skipped) names.emplace_back(tensor.name);
  }
  if (names.empty()) return false;
  const std::string count = count_of(names.size(), "stored tensor");
  Finding& finding =
      are_skipped ? findings.add(Severity::note, set.home_of(names), "loaders skip {} on purpose", count)
                  : findings.add(severity_under(context, version, model.is_strict ? model.at_worst : Severity::warning),
                                 set.home_of(names), "{} has no place for {}{}", audit.class_name, count,
                                 qualifier(context, version));
  finding.list_tensors(names);
  if (!are_skipped)
    finding.details.push_back(
        model.loader + (model.is_strict ? " refuses the model." : " logs a warning and loads the model without that."));
  if (!model.is_strict &&
      std::ranges::all_of(names, [](const std::string& name) { return name.starts_with("v_head.summary."); })) {
    finding.severity = Severity::note;
    finding.details.emplace_back("It is the value head of TRL, which loads it. The model generates the same without.");
  }
  if (!are_skipped && !refusing.empty()) {
    finding.severity = Severity::error;
    finding.details.push_back("Refused by " + listing(refusing) + ".");
  }
  return true;
}

void check(const Context& context, const Model& model, Findings& findings) {
  for_either_version(context, model, [&](const Audit& audit, Version version) {
    const bool has_skipped =
        version == writer_version(context) && report(context, model, audit, version, true, findings);
    // What the other version misses under one name and finds unexpected under another is one fault, reported as
    // missing.
    return (version != writer_version(context) && !audit.missing.empty()) ||
           report(context, model, audit, version, false, findings) ||
           (has_skipped && !must_work(context, other_version(context)));
  });
  if (const std::string depth = compare_siblings(model.layers()).too_many; !depth.empty())
    findings.add(Severity::warning, model.weights->name(), "{}", depth);
}

}  // namespace

Rule rule() {
  return {
      .name = "unexpected-tensor",
      .stage = Stage::model,
      .summary = "A tensor is stored that the architecture has no place for.",
      .explanation =
          "transformers ignores it, which loses whatever was trained into it, and vLLM and llama.cpp's converter "
          "mostly fail on it. Old buffers, multi-token-prediction layers, and the pooler and heads of BERT's "
          "pretraining, which loaders skip on purpose, are a note, and so is TRL's value head. llama.cpp refuses a "
          "GGUF file with one.",
      .cause =
          "The config names another class or fewer layers than were trained, or leaves a switch such as "
          "`attention_bias` off; or a custom head was saved with the model.",
      .advice = "if the model was trained with those tensors, name its class in config.json; otherwise they do no harm",
      .messages = {"were not used when initializing", "Unexpected key(s) in state_dict",
                   "There is no module or parameter named", "Can not map tensor", "| UNEXPECTED",
                   "wrong number of tensors; expected"},
      .check = on_tensors(check),
      .second_aspect = Aspect::targets,
  };
}

}  // namespace ckpt_doctor::rules::unexpected_tensor
