#include "analysis/context/affected_loaders.hpp"
#include "analysis/weights/rewriting.hpp"
#include "engine/rule.hpp"

namespace ckpt_doctor::rules::compressed_archive {
namespace {

void check(const Context& context, Findings& findings) {
  for (const WeightSet* set : context.primary_sets()) {
    for (const WeightFile& file : set->files) {
      if (!file.pickle || file.rewrite || !file.pickle->is_compressed) continue;
      const AffectedLoaders affected = loaders_refusing(context, *set, "compressed-archive");
      Finding& finding = findings.add(affected.severity(), file.name, "{} is a compressed archive", file.name);
      if (!affected.empty()) finding.details.push_back("It silently loads as garbage in " + affected.text() + ".");
      finding.fix = conversion(context, *set);
    }
  }
}

}  // namespace

Rule rule() {
  return {
      .name = "compressed-archive",
      .stage = Stage::tensors,
      .summary = "A torch archive's entries are compressed.",
      .explanation =
          "transformers maps the file into memory and takes the compressed bytes for the values, without any "
          "error.",
      .cause = "The archive was unpacked and zipped again. Use `zip -0`, or keep weights as safetensors.",
      .repair = "The weights are inflated as a stream and converted to safetensors.",
      .check = check,
  };
}

}  // namespace ckpt_doctor::rules::compressed_archive
