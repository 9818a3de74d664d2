#include "analysis/context/affected_loaders.hpp"
#include "analysis/loaders/unpicklers.hpp"
#include "analysis/weights/rewriting.hpp"
#include "engine/rule.hpp"

namespace ckpt_doctor::rules::unsupported_pickle_opcode {
namespace {

void check(const Context& context, Findings& findings) {
  for (const WeightSet* set : context.primary_sets()) {
    for (const WeightFile& file : set->files) {
      if (!file.pickle || file.rewrite || !file.is_intact()) continue;
      const auto refusing = [&](const PickleUse& use) {
        return loaders_of(context, *set,
                          [&](const Loader& loader) { return !admits_opcode(loader.unpickler, use.name); });
      };
      const auto& opcodes = file.pickle->opcodes;
      const auto first = std::ranges::find_if(opcodes, [&](const PickleUse& use) { return !refusing(use).empty(); });
      if (first == opcodes.end()) continue;
      const AffectedLoaders affected = refusing(*first);
      Finding& finding = findings.add(affected.severity(), file.name, "{} uses the pickle opcode {} at offset {}",
                                      file.name, first->name, first->offset);
      finding.details.push_back("Refused by " + affected.text() + ".");
      finding.fix = conversion(context, *set);
      break;  // the other shards were saved the same way
    }
  }
}

}  // namespace

Rule rule() {
  return {
      .name = "unsupported-pickle-opcode",
      .stage = Stage::tensors,
      .summary = "A pickle uses an opcode that weights-only loading refuses.",
      .explanation =
          "`torch.load(weights_only=True)`, which transformers always uses, reads only the opcodes that protocol "
          "2 or 3 gives a dictionary of tensors. Offsets count from the start of the pickle, as `pickletools.dis` "
          "does.",
      .cause = "It was saved with `pickle_protocol=4` or higher. Leave the default, or save as safetensors.",
      .repair = "The weights are converted to safetensors.",
      .messages = {"Unsupported operand 149", "Detected pickle protocol", "Unsupported operand 73 "},
      .check = check,
  };
}

}  // namespace ckpt_doctor::rules::unsupported_pickle_opcode
