#include <nlohmann/json.hpp>

#include "ckpt_doctor/engine/rule.hpp"
#include "ckpt_doctor/formats/json.hpp"
#include "ckpt_doctor/loaders/name_tables.hpp"
#include "ckpt_doctor/values/compare.hpp"
#include "model/versions.hpp"
#include "rewriting.hpp"
#include "soundness.hpp"
#include "ties.hpp"

namespace ckpt_doctor::rules::tie_mismatch {
namespace {

// Wrong in transformers 4 only, but also in other loaders, so more than a note when transformers 5 wrote it.
Severity severity_in_version_4(const Context& context) {
  return context.counts(Version::transformers4) ? Severity::error : Severity::warning;
}

// Sets the tie's flags of both versions, and the outer one, so that all loaders agree.
std::vector<Edit> setting_flags(const Context& context, const WeightSet& model, const architecture::Tie& tie,
                                bool value) {
  Strings flags = tie.flags;
  for (const architecture::Tie& other : context.audit(model, context.other_version()).ties) {
    if (other.alias == tie.alias) flags.insert(flags.end(), other.flags.begin(), other.flags.end());
  }
  std::vector<Edit> edits;
  for (const std::string& flag : flags) {
    if (json::find_flag(context.checkpoint.config(), flag) != value)
      edits.emplace_back(edit::SetJson{"config.json", flag, value ? "true" : "false"});
  }
  return edits;
}

bool is_tied_to_stored(const Context& context, const WeightSet& model, const std::string& name) {
  const std::vector<architecture::Tie>& ties = context.audit(model).ties;
  return std::any_of(ties.begin(), ties.end(), [&](const architecture::Tie& tie) {
    return tie.active && tie.alias == name && context.tensors(model).contains(tie.source);
  });
}

void report_lone_alias(const Context& context, const WeightSet& model, const architecture::Tie& tie,
                       Findings& findings) {
  Finding& finding = findings.add(severity_in_version_4(context), model.home_of({tie.alias}),
                                  "the tie is stored as {}, where loaders want {}", tie.alias, tie.source);
  finding.tensors = {tie.alias};
  finding.details.emplace_back("transformers 4 leaves both without values.");
  finding.fix = renaming(context, model, "rename it", {edit::Rename{model.id, {{tie.alias, tie.source}}}});
}

void report_difference(const Context& context, const WeightSet& model, const architecture::Tie& tie,
                       Findings& findings) {
  const std::vector<Edit> edits = setting_flags(context, model, tie, false);
  // Some classes tie whatever the flag says; transformers 5 then keeps both tensors, as it should.
  if (edits.empty() && context.writer() == Version::transformers5) return;
  Finding& finding = findings.add(severity_in_version_4(context), "config.json",
                                  "{} is tied to {}, but they hold different values", tie.alias, tie.source);
  finding.tensors = {tie.alias, tie.source};
  finding.details.emplace_back("transformers 4 and vLLM silently use one of them for both.");
  if (!edits.empty()) finding.fix = Fix{"set tie_word_embeddings to false", edits};
}

// The head is not stored, and only one version of transformers would tie it.
void check_nested_flags(const Context& context, const WeightSet& model, const architecture::Tie& tie,
                        Findings& findings) {
  const auto& others = context.audit(model, context.other_version()).ties;
  const auto other =
      std::find_if(others.begin(), others.end(), [&](const auto& one) { return one.alias == tie.alias; });
  if (other == others.end() || other->active == tie.active) return;
  const std::vector<Edit> edits = setting_flags(context, model, tie, true);
  if (edits.empty() || !context.checkpoint.config().contains("text_config")) return;
  const Version untying = tie.active ? context.other_version() : context.writer();
  Finding& finding = findings.add(severity_under(context, untying), "config.json",
                                  "the tie_word_embeddings flags of config.json and its text_config disagree");
  finding.tensors = {tie.alias};
  finding.details.push_back(
      fmt::format("{} is not stored, and {} does not tie it, so it gets random values.", tie.alias, name_of(untying)));
  finding.fix = Fix{"set both flags to true", edits};
  // transformers 4 never writes an outer `true` by itself, so that one was meant.
  if (!tie.active && json::find_flag(context.checkpoint.config(), "/tie_word_embeddings") != true)
    finding.fix->guess =
        fmt::format("the head was tied in training, and is not lost; {} would have saved it", name_of(untying));
}

void check(const Context& context, Findings& findings) {
  const WeightSet* model = context.model();
  if (model == nullptr) return;
  const TensorLookup& tensors = context.tensors(*model);
  Strings restored;
  for (const architecture::Tie& tie : context.audit(*model).ties) {
    const Tensor* source = tensors.find(tie.source);
    const Tensor* alias = tensors.find(tie.alias);
    if (source != nullptr && alias == nullptr) check_nested_flags(context, *model, tie, findings);
    if (!tie.active || alias == nullptr || !is_plain_float(alias->dtype)) continue;
    if (source == nullptr) {
      // The fault is a head in place of its embedding. FSMT and LUKE save an alias of another kind by design.
      if (name_tables().is_embedding(tie.alias) || last_segment(tie.alias) == "bias") continue;
      if (is_tied_to_stored(context, *model, tie.source)) continue;
      if (!contains(restored, tie.source)) report_lone_alias(context, *model, tie, findings);
      restored.push_back(tie.source);
    } else if (source->shape == alias->shape && is_plain_float(source->dtype) &&
               (context.options.deep ? values_differ({{source, alias}})[0] : samples_differ(*source, *alias))) {
      report_difference(context, *model, tie, findings);
    }
  }
  if (!context.options.keep_tied) return;
  for (const auto& [alias, source] : certain_ties(context, *model)) {
    if (tensors.contains(alias) || !tensors.contains(source)) continue;
    findings
        .add(Severity::warning, model->name(), "{} is not stored, and --keep-tied asks for every name of a tie", alias)
        .fix = rewriting(context, *model, fmt::format("store {} under that name too", source),
                         {edit::Duplicate{model->id, source, alias}});
  }
}

}  // namespace

Rule rule() {
  return {
      .name = "tie-mismatch",
      .stage = Stage::model,
      .summary = "The stored head and embedding disagree with the config's tie.",
      .explanation =
          "With only the head stored, transformers 4 leaves both without values. With both stored and different, "
          "it silently uses one for both. In a composite model, transformers 4 obeys only the flag in "
          "`text_config`, and transformers 5 either.",
      .cause =
          "`safetensors.torch.save_model` keeps the head's name and drops the embedding's: save with "
          "`save_pretrained`. A head that was untied or trained apart needs `tie_word_embeddings=False` in the "
          "config.",
      .repair =
          "A lone head is renamed to the embedding. When both differ, the flag is cleared. Nested flags that "
          "disagree are made to agree with the version that wrote them. With `--keep-tied`, an absent head is "
          "stored.",
      .messages = {"Cannot copy out of meta tensor", "but both are present in the checkpoints"},
      .check = check,
  };
}

}  // namespace ckpt_doctor::rules::tie_mismatch
