#include "analysis/context/audits.hpp"
#include "analysis/weights/rewriting.hpp"
#include "engine/rule.hpp"
#include "engine/versions.hpp"
#include "rules/tensors/bare_body.hpp"

namespace ckpt_doctor::rules::missing_prefix {
namespace {

// transformers 5 has no `vision_model` inside a vision tower. It keeps that level only for weights that came with it.
void check_vision_level(const Context& context, const WeightSet& model, const Audit& audit, Findings& findings) {
  constexpr std::string_view level = ".vision_model";
  std::map<std::string, std::string> wanted;
  for (const architecture::Missing& missing : audit.missing) {
    const std::size_t at = missing.name.find(level);
    if (at != std::string::npos) wanted[std::string(missing.name).erase(at, level.size())] = missing.name;
  }
  if (wanted.empty() || !is_complete(audit_of(context, model, Version::transformers5))) return;
  Strings names = names_of(context.tensors(model).all());
  Strings changed;
  for (std::string& name : names) {
    if (wanted.contains(name)) changed.push_back(std::exchange(name, wanted.at(name)));
  }
  if (!is_complete(audit_renamed(context, model, names, Version::transformers4)) ||
      !is_complete(audit_renamed(context, model, names, Version::transformers5)))
    return;
  Finding& finding =
      findings.add(severity_under(context, Version::transformers4), model.name(),
                   "{} stored without `vision_model.`, which transformers 4 needs", count_is(changed.size(), "tensor"));
  finding.list_tensors(std::move(changed));
  note_version(context, Version::transformers4, finding);
  if (const auto rename = rename_to(context, model, names))
    finding.fix = renaming(context, model, "put it into those names", {*rename});
}

void check(const Context& context, const WeightSet& model, Findings& findings) {
  const Audit& audit = audit_of(context, model, Version::transformers4);
  check_vision_level(context, model, audit, findings);
  if (!audit.bare_body) return;
  const architecture::BareBody& body = *audit.bare_body;
  const std::vector<const Tensor*>& tensors = context.tensors(model).all();
  const Tensor& head = *tensors[body.heads[0]];

  Strings bare =
      filtered(names_of(tensors), [&](const std::string& name) { return contains(body.modules, first_segment(name)); });
  Finding& finding = findings.add(severity_under(context, Version::transformers4), model.name(),
                                  "{} stored without the prefix `{}`", count_is(bare.size(), "tensor"), body.prefix);
  finding.list_tensors(
      std::move(bare),
      fmt::format("Beside {}, transformers 4 refuses that as a corrupted state dictionary.", head.name));
  note_version(context, Version::transformers4, finding);
  const auto rename = prefixing(context, model, body);
  if (!rename) return;
  finding.fix = renaming(context, model, fmt::format("put `{}` before those names", body.prefix), {*rename});
}

}  // namespace

Rule rule() {
  return {
      .name = "missing-prefix",
      .stage = Stage::tensors,
      .summary = "A model's body is stored without its prefix, beside its head.",
      .explanation =
          "Finding no name that starts with `model.` or its like, transformers 4 takes the file for a base model's, "
          "and then refuses the head in it. A body without any head loads, and transformers 5 adds the prefix itself "
          "to the names that it does not also respell. transformers 5 also saves a new vision tower without "
          "`vision_model.` in its names, and 4 then fills it with random values.",
      .cause =
          "A script took `model.` off every name, where only a wrapper's was to go, or joined the state dicts of the "
          "body and the head. Save the whole model with `save_pretrained`.",
      .repair = "The prefix is put before the body's names, when the architecture tells them all from the head's.",
      .messages = {"The state dictionary of the model you are trying to load is corrupted"},
      .check = on_transformers(check),
  };
}

}  // namespace ckpt_doctor::rules::missing_prefix
