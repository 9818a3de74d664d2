#include <set>

#include "ckpt_doctor/engine/rule.hpp"
#include "model/versions.hpp"
#include "rewriting.hpp"

namespace ckpt_doctor::rules::missing_prefix {
namespace {

// Whether each tensor is known to be of the body, of a head, or of no use. One that wrongly stayed bare would be
// skipped without an error.
bool is_divided_for_certain(const std::vector<const Tensor*>& tensors, const Audit& audit,
                            const architecture::BareBody& body) {
  std::set<std::string_view> known(body.modules.begin(), body.modules.end());
  for (const std::size_t head : body.heads) known.insert(first_segment(tensors[head]->name));
  std::vector<bool> is_unused(tensors.size());
  for (const architecture::Unexpected& extra : audit.unexpected) is_unused[extra.stored] = true;
  for (std::size_t i = 0; i < tensors.size(); ++i) {
    if (!is_unused[i] && !known.contains(first_segment(tensors[i]->name))) return false;
  }
  return true;
}

// Whether the head is not on disk yet. In safetensors, only --keep-tied makes two names share their bytes.
bool is_added_by_repair(const WeightSet& model, const std::vector<const Tensor*>& tensors, const Tensor& head) {
  const auto is_twin = [&](const Tensor* other) { return other != &head && is_same_view(*other, head); };
  return !model.is_pickle() && !model.distribution && std::any_of(tensors.begin(), tensors.end(), is_twin);
}

void check(const Context& context, Findings& findings) {
  const WeightSet* model = context.model();
  if (model == nullptr) return;
  const Audit& audit = context.audit(*model, Version::transformers4);
  if (!audit.bare_body) return;
  const architecture::BareBody& body = *audit.bare_body;
  const std::vector<const Tensor*>& tensors = context.tensors(*model).all();
  const Tensor& head = *tensors[body.heads[0]];

  Strings names = names_of(tensors);
  Strings bare;
  for (std::string& name : names) {
    if (!contains(body.modules, first_segment(name))) continue;
    bare.push_back(name);
    name.insert(0, body.prefix);
  }
  const Severity at_worst =
      context.options.keep_tied && is_added_by_repair(*model, tensors, head) ? Severity::warning : Severity::error;
  Finding& finding = findings.add(severity_under(context, Version::transformers4, at_worst), model->name(),
                                  "{} stored without the prefix `{}`", count_is(bare.size(), "tensor"), body.prefix);
  finding.details = {summarize_names(bare),
                     fmt::format("Beside {}, transformers 4 refuses that as a corrupted state dictionary.", head.name)};
  finding.tensors = std::move(bare);
  const auto rename = rename_to(context, *model, names);
  if (!rename || !is_divided_for_certain(tensors, audit, body)) return;
  finding.fix = renaming(context, *model, fmt::format("put `{}` before those names", body.prefix), {*rename});
  if (finding.severity == Severity::note) finding.help = "pass --target transformers4 to have this repaired";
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
          "to the names that it does not also respell.",
      .cause =
          "A script took `model.` off every name, where only a wrapper's was to go, or joined the state dicts of the "
          "body and the head. Save the whole model with `save_pretrained`.",
      .repair = "The prefix is put before the body's names, when the architecture tells them all from the head's.",
      .messages = {"The state dictionary of the model you are trying to load is corrupted"},
      .check = check,
  };
}

}  // namespace ckpt_doctor::rules::missing_prefix
