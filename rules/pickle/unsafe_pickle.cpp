#include "analysis/loaders/unpicklers.hpp"
#include "engine/rule.hpp"

namespace ckpt_doctor::rules::unsafe_pickle {
namespace {

void report(const WeightFile& file, Findings& findings) {
  Strings uses;
  for (const PickleUse& use : file.globals()) {
    if (is_known_to_run_code(use.name)) uses.push_back(fmt::format("{} (offset {})", use.name, use.offset));
  }
  if (uses.empty()) return;
  findings.add(Severity::error, file.name, "{} would run code when loaded: {}", file.name, listing(uses)).help =
      "do not load it; nothing in this folder is repaired while it is there";
}

void check(const Context& context, Findings& findings) {
  for (const WeightSet& set : context.checkpoint.sets) {
    for (const WeightFile& file : set.files) report(file, findings);
  }
  for (const WeightFile& file : context.checkpoint.folder->other_pickles) report(file, findings);
}

}  // namespace

Rule rule() {
  return {
      .name = "unsafe-pickle",
      .stage = Stage::files,
      .summary = "A pickle would run code when it is loaded.",
      .explanation =
          "It names a known way to run code, such as eval, os or subprocess. Every pickle in the folder is "
          "searched, training state included. The list cannot be complete, so the absence of this finding does "
          "not make a pickle safe.",
      .cause =
          "The file was tampered with, or an object with a custom `__reduce__` was saved. Do not load it with "
          "`weights_only=False`; get the model from its source as safetensors.",
      .advice = "do not load it, and get the model from a source that you trust",
      .messages = {"whose module * is blocked", "Unsupported global: GLOBAL *eval ",
                   "Unsupported global: GLOBAL *exec "},
      .check = check,
  };
}

}  // namespace ckpt_doctor::rules::unsafe_pickle
