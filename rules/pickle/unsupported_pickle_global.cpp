#include <set>

#include "analysis/context/affected_loaders.hpp"
#include "analysis/loaders/unpicklers.hpp"
#include "analysis/weights/rewriting.hpp"
#include "engine/rule.hpp"

namespace ckpt_doctor::rules::unsupported_pickle_global {
namespace {

void check_weights(const Context& context, const WeightSet& set, Findings& findings) {
  std::set<std::string> seen;
  Finding* finding = nullptr;
  for (const WeightFile& file : set.files) {
    if (!file.pickle || file.rewrite || !file.is_intact()) continue;
    for (const PickleUse& use : file.pickle->globals) {
      if (is_known_to_run_code(use.name) || !seen.insert(use.name).second) continue;
      const AffectedLoaders affected =
          loaders_of(context, set, [&](const Loader& loader) { return !admits_global(loader.unpickler, use.name); });
      if (affected.empty()) continue;
      if (finding == nullptr)
        finding =
            &findings.add(Severity::warning, file.name, "{} names {}, which some loaders refuse", file.name, use.name);
      if (affected.severity() > finding->severity)
        finding->message = fmt::format("{} names {}, which is refused by {}", file.name, use.name, affected.text());
      finding->severity = std::max(finding->severity, affected.severity());
      if (finding->details.size() < 4)
        finding->details.push_back(fmt::format("{} is refused by {}.", use.name, affected.text()));
    }
  }
  if (finding == nullptr) return;
  finding->blocks_repair = finding->severity == Severity::error;
  finding->fix = conversion(context, set);
}

// Pickles that no loader takes for the model are read without restriction, if at all.
void check_others(const Context& context, Findings& findings) {
  std::vector<const WeightFile*> files;
  for (const WeightFile& file : context.checkpoint.folder->other_pickles) files.push_back(&file);
  const auto primary = context.primary_sets();
  for (const WeightSet& set : context.checkpoint.sets) {
    for (const WeightFile& file : set.files) {
      if (!contains(primary, &set)) files.push_back(&file);
    }
  }
  std::set<std::string> seen;
  for (const WeightFile* file : files) {
    Strings unknown;
    for (const PickleUse& use : file->globals()) {
      if (!seen.insert(use.name).second || is_ordinary_in_training_state(use.name) || is_known_to_run_code(use.name))
        continue;
      unknown.push_back(fmt::format("{} (offset {})", use.name, use.offset));
    }
    if (unknown.empty()) continue;
    findings
        .add(Severity::note, file->name, "{} names {}, which ckpt-doctor does not know", file->name, listing(unknown))
        .help = "loading that file can run what it names, so load it only if you trust its source";
  }
}

void check(const Context& context, Findings& findings) {
  for (const WeightSet* set : context.primary_sets()) check_weights(context, *set, findings);
  check_others(context, findings);
}

}  // namespace

Rule rule() {
  return {
      .name = "unsupported-pickle-global",
      .stage = Stage::tensors,
      .summary = "A pickle names a class or function that a loader refuses.",
      .explanation =
          "Restricted unpicklers admit a fixed list. `_rebuild_from_type_v2` passes torch and fails mergekit's lazy "
          "reader, so it is a warning unless `--target mergekit-lazy` is given. In training state, a global that is "
          "not an ordinary one is a note.",
      .cause =
          "Tensors carried Python attributes or were of a subclass, as under DeepSpeed, or other objects were "
          "saved beside them. Save with `save_pretrained`, or `{k: v.detach().clone() for k, v in "
          "state_dict.items()}`.",
      .advice = "save the model again, as a state dict of plain tensors",
      .repair =
          "The weights are converted to safetensors. Nothing from the pickle is called, and the attributes are "
          "left behind.",
      .messages = {"Unsupported type torch._tensor._rebuild_from_type_v2", "UnpicklingError: Unsupported type",
                   "Unsupported global: GLOBAL", "Unsupported class"},
      .check = check,
  };
}

}  // namespace ckpt_doctor::rules::unsupported_pickle_global
