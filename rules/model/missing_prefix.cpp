#include "ckpt_doctor/engine/rule.hpp"
#include "model/versions.hpp"
#include "rewriting.hpp"

namespace ckpt_doctor::rules::missing_prefix {
namespace {

void check(const Context& context, Findings& findings) {
  const WeightSet* model = context.model();
  if (model == nullptr) return;
  const auto& body = context.audit(*model, Version::transformers4).bare_body;
  if (!body) return;

  Strings names = names_of(context.tensors(*model).all());
  Strings bare;
  for (std::string& name : names) {
    if (!contains(body->modules, first_segment(name))) continue;
    bare.push_back(name);
    name.insert(0, body->prefix);
  }
  Finding& finding = findings.add(severity_under(context, Version::transformers4), model->name(),
                                  "{} stored without the prefix `{}`, beside {}", count_is(bare.size(), "tensor"),
                                  body->prefix, body->head);
  finding.details = {summarize_names(bare), "transformers 4 refuses that as a corrupted state dictionary."};
  finding.tensors = std::move(bare);
  if (const auto rename = rename_to(context, *model, names))
    finding.fix = renaming(context, *model, fmt::format("put `{}` before those names", body->prefix), {*rename});
  if (finding.severity == Severity::note) finding.help = "pass --target transformers4 to have this repaired";
}

}  // namespace

Rule rule() {
  return {
      .name = "missing-prefix",
      .stage = Stage::model,
      .summary = "A model's body is stored without its prefix, beside its head.",
      .explanation =
          "Finding no name that starts with `model.` or its like, transformers 4 takes the file for a base model's, "
          "and then refuses the head in it. A body without any head loads, and transformers 5 takes either.",
      .cause =
          "A script took `model.` off every name, where only a wrapper's was to go, or joined the state dicts of the "
          "body and the head. Save the whole model with `save_pretrained`.",
      .repair = "The prefix is put before the body's names.",
      .messages = {"The state dictionary of the model you are trying to load is corrupted"},
      .check = check,
  };
}

}  // namespace ckpt_doctor::rules::missing_prefix
