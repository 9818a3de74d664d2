#include "analysis/context/affected_loaders.hpp"
#include "analysis/context/audits.hpp"
#include "engine/rule.hpp"

namespace ckpt_doctor::rules::missing_format_metadata {
namespace {

// transformers 4 hands a single file to the framework that its header names. Shards are read as PyTorch's.
void check_other_framework(const Context& context, const WeightSet& set, Findings& findings) {
  if (set.layout != Layout::single || !set.files[0].declares_other_framework() || !is_complete(audit_of(context, set)))
    return;
  const WeightFile& file = set.files[0];
  const AffectedLoaders affected = loaders_refusing(context, set, "foreign-format");
  if (affected.empty()) return;
  Finding& finding =
      findings.add(affected.severity(), file.name, R"({} holds PyTorch's tensors, and its header says "format": "{}")",
                   file.name, file.metadata.value().at("format"));
  finding.details.push_back("Taken for that framework's, and refused without it, by " + affected.text() + ".");
  finding.blocks_repair = false;
  finding.fix = Fix{R"(make it say "pt")", {edit::DeclarePytorch{file.name}}};
}

void check(const Context& context, const WeightSet& set, Findings& findings) {
  if (context.checkpoint.folder->owner || context.checkpoint.is_of_another_library()) return;
  check_other_framework(context, set, findings);
  Strings names;
  std::vector<Edit> edits;
  bool any_has_metadata = false;
  for (const WeightFile& file : set.files) {
    if (file.container != Container::safetensors || file.declares_format()) continue;
    names.push_back(file.name);
    edits.emplace_back(edit::Rewrite{file.name});
    any_has_metadata = any_has_metadata || file.metadata;
  }
  const AffectedLoaders affected =
      loaders_refusing(context, set, any_has_metadata ? "metadata-without-format" : "no-metadata");
  if (names.empty() || affected.empty()) return;
  Finding& finding =
      findings.add(affected.severity(), names[0], R"({}: no "format": "pt" in the header)", listing(names, 2));
  finding.details.push_back("Refused by " + affected.text() + ".");
  finding.blocks_repair = false;
  finding.fix = Fix{"add that entry to the metadata", std::move(edits)};
}

}  // namespace

Rule rule() {
  return {
      .name = "missing-format-metadata",
      .stage = Stage::tensors,
      .summary = "A safetensors header lacks `\"format\": \"pt\"`.",
      .explanation =
          "transformers 4.57 refuses a file whose metadata has no known format, and older versions also one "
          "without any metadata. It takes a single file that says `tf` or `flax` for that framework's.",
      .cause =
          "It was written with the safetensors library directly. Pass `metadata={\"format\": \"pt\"}` to `save_file` "
          "or `save_model`.",
      .repair =
          "The file is written again with that entry added to its metadata. Another framework's name is replaced only "
          "when the tensors fit the PyTorch class.",
      .messages = {"does not contain the valid metadata", "Incompatible safetensors file. File metadata is not",
                   "metadata.get(\"format\")*'NoneType' object has no attribute 'get'"},
      .check = on_transformers(check),
  };
}

}  // namespace ckpt_doctor::rules::missing_format_metadata
