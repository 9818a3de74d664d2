#include <nlohmann/json.hpp>
#include <set>

#include "analysis/context/audits.hpp"
#include "analysis/context/comparisons.hpp"
#include "analysis/context/targets.hpp"
#include "analysis/loaders/name_tables.hpp"
#include "analysis/weights/rewriting.hpp"
#include "analysis/weights/ties.hpp"
#include "engine/edits.hpp"
#include "engine/rule.hpp"
#include "engine/versions.hpp"
#include "formats/json/json.hpp"
#include "rules/config/output_scale.hpp"
#include "rules/tensors/bare_body.hpp"
#include "values/compare.hpp"

namespace ckpt_doctor::rules::tie_mismatch {
namespace {

// Wrong in transformers 4 only, but also in other loaders, so more than a note when transformers 5 wrote it.
Severity severity_in_version_4(const Context& context) {
  return must_work(context, Version::transformers4) ? Severity::error : Severity::warning;
}

bool is_embedding_or_bias(const std::string& name) {
  return name_tables().is_embedding(name) || last_segment(name) == "bias";
}

// Sets the tie's flags of both versions, and the outer one, so that all loaders agree.
std::vector<Edit> setting_flags(const Context& context, const WeightSet& model, const architecture::Tie& tie,
                                bool value) {
  Strings flags = tie.flags;
  for (const architecture::Tie& other : audit_of(context, model, other_version(context)).ties) {
    if (other.alias == tie.alias) flags.insert(flags.end(), other.flags.begin(), other.flags.end());
  }
  std::vector<Edit> edits;
  for (const std::string& flag : flags) {
    if (json::find_flag(context.checkpoint.config(), flag) != value)
      edits.emplace_back(edit::SetJson{config_name(), flag, value ? "true" : "false"});
  }
  return edits;
}

// The stored tensor that gives a name its values. A head may be tied to an embedding that is itself tied.
const Tensor* stored_behind(const TensorLookup& tensors, const std::vector<architecture::Tie>& ties,
                            const std::string& name) {
  if (const Tensor* stored = tensors.find(name)) return stored;
  for (const architecture::Tie& tie : ties) {
    if (tie.active && tie.alias == name && tensors.contains(tie.source)) return tensors.find(tie.source);
  }
  return nullptr;
}

// In transformers 5 one flag may decide several ties, such as those of the encoder's and the decoder's embeddings.
// Each name that the edits would leave without values maps to the stored one that it has them from.
std::map<std::string, std::string> untied_by(const Context& context, const WeightSet& model,
                                             const architecture::Tie& parted, const std::vector<Edit>& edits) {
  const Strings flags = transformed(edits, [](const Edit& edit) { return std::get<edit::SetJson>(edit).pointer; });
  const TensorLookup& tensors = context.tensors(model);
  std::map<std::string, std::string> untied;
  for (const Version version : {writer_version(context), other_version(context)}) {
    const std::vector<architecture::Tie>& ties = audit_of(context, model, version).ties;
    const bool knows_parted = std::ranges::any_of(ties, [&](const auto& tie) { return tie.alias == parted.alias; });
    for (const architecture::Tie& tie : ties) {
      // This may be the parted head under another name, as in GPT-NeoX. A copy of the embedding there would win.
      if (!knows_parted && !is_embedding_or_bias(tie.alias)) continue;
      const auto is_cleared = [&](const std::string& flag) { return contains(flags, flag); };
      if (!tie.active || tensors.contains(tie.alias) || std::ranges::none_of(tie.flags, is_cleared)) continue;
      if (const Tensor* source = stored_behind(tensors, ties, tie.source)) untied.try_emplace(tie.alias, source->name);
    }
  }
  return untied;
}

std::vector<Edit> storing(const Context& context, const WeightSet& model,
                          const std::map<std::string, std::string>& sources_by_alias) {
  std::vector<Edit> edits;
  for (const auto& [alias, source] : sources_by_alias) {
    edit::Put copy{model.id, *context.tensors(model).find(source)};
    copy.tensor.name = alias;
    edits.emplace_back(std::move(copy));
  }
  return edits;
}

void report_lone_alias(const Context& context, const WeightSet& model, const architecture::Tie& tie,
                       Findings& findings) {
  Finding& finding =
      findings.add(severity_in_version_4(context), model.home_of({tie.alias}),
                   "the tied weight is stored only as {}, and loaders look for {}", tie.alias, tie.source);
  finding.tensors = {tie.alias};
  finding.details.emplace_back("transformers 4 leaves both without values.");
  for (const Target& target : targets_of(context, model)) {
    if (target.entry && target.entry->outcome("tied", "head") == Outcome::takes) continue;
    finding.severity = Severity::error;
    finding.details.push_back(target.name() + " gets no embedding either.");
  }
  finding.fix =
      renaming(context, model, "rename it", {edit::Rename{model.id, NewNames({{Name(tie.alias), Name(tie.source)}})}});
}

void report_difference(const Context& context, const WeightSet& model, const architecture::Tie& tie,
                       const Tensor& source, Findings& findings) {
  const std::vector<Edit> edits = setting_flags(context, model, tie, false);
  // Some classes tie whatever the flag says; transformers 5 then keeps both tensors, as it should.
  if (edits.empty() && writer_version(context) == Version::transformers5) return;
  Finding& finding = findings.add(severity_in_version_4(context), config_name(),
                                  "{} is tied to {}, but they hold different values", tie.alias, source.name);
  finding.tensors = {tie.alias, source.name.str()};
  finding.details.emplace_back("transformers 4 silently uses one of them for both.");
  if (edits.empty()) return;
  if (audit_of(context, model, Version::transformers5).relies_on_tied_layers) {
    finding.details.emplace_back(
        "With tie_word_embeddings false, transformers 5 gives the shared layers random values.");
    finding.help = "store the shared tensors under each layer's name, as torch.save does; --fix then clears the flag";
    return;
  }
  finding.fix = Fix{"set tie_word_embeddings to false", edits};
  if (std::vector<Edit> copies = storing(context, model, untied_by(context, model, tie, edits)); !copies.empty()) {
    const std::string summary =
        fmt::format("{}, and store {} that it ties too", finding.fix->summary, count_of(copies.size(), "other name"));
    copies.insert(copies.end(), edits.begin(), edits.end());
    finding.fix = rewriting(context, model, summary, std::move(copies));
  }
  const Json& config = context.checkpoint.config();
  const bool flag_scales = contains(name_tables().scale_output_when_tied, json::find_string(config, "/model_type")) &&
                           !was_saved_without_output_scale(context);
  if (finding.fix && flag_scales)
    finding.fix->assume("it was trained with the flag off; in this class the flag also scales the logits down");
}

// A repair that writes the weights again must not rest on samples.
bool tied_pair_differs(const Context& context, const WeightSet& model, const Tensor& source, const Tensor& alias) {
  if (context.settings.deep) return differ_anywhere(context, {{&source, &alias}})[0];
  return samples_differ(source, alias) || (model.is_converted && values_differ({{&source, &alias}})[0]);
}

// The head is not stored, and only one version of transformers would tie it.
void check_nested_flags(const Context& context, const WeightSet& model, const architecture::Tie& tie,
                        Findings& findings) {
  const auto& others = audit_of(context, model, other_version(context)).ties;
  const auto other = std::ranges::find_if(others, [&](const auto& one) { return one.alias == tie.alias; });
  if (other == others.end() || other->active == tie.active) return;
  const std::vector<Edit> edits = setting_flags(context, model, tie, true);
  if (edits.empty() || !context.checkpoint.config().contains("text_config")) return;
  const Version untying = tie.active ? other_version(context) : writer_version(context);
  Finding& finding = findings.add(severity_under(context, untying), config_name(),
                                  "the tie_word_embeddings flags of config.json and its text_config disagree");
  finding.tensors = {tie.alias};
  finding.details.push_back(
      fmt::format("{} is not stored, and {} does not tie it, so it gets random values.", tie.alias, name_of(untying)));
  note_version(context, untying, finding);
  finding.fix = Fix{"set both flags to true", edits};
  // transformers 4 never writes an outer `true` by itself, so that one was meant.
  if (!tie.active && json::find_flag(context.checkpoint.config(), "/tie_word_embeddings") != true)
    finding.fix->guess =
        fmt::format("the head was tied in training, and is not lost; {} would have saved it", name_of(untying));
}

// A bare body loads in transformers 4 only while no head is stored, so it gets its prefix along with one.
std::optional<Fix> storing_tied_names(const Context& context, const WeightSet& model, std::vector<Edit> edits) {
  const std::string summary = edits.size() == 1 ? "store it under that name too" : "store them under those names too";
  Draft grown{context.checkpoint, context.pending};
  for (const Edit& edit : edits) apply_edit(grown, edit);
  const Context after(grown, context.settings);
  const WeightSet* result = after.model();
  if (result == nullptr) return std::nullopt;
  const auto& body = audit_of(after, *result, Version::transformers4).bare_body;
  if (!body) return rewriting(context, model, summary, std::move(edits));
  auto rename = prefixing(after, *result, *body);
  if (!rename) return std::nullopt;
  edits.emplace_back(std::move(*rename));
  return renaming(context, model, fmt::format("{}, and put `{}` before the body's names", summary, body->prefix),
                  std::move(edits));
}

void check_kept_ties(const Context& context, const WeightSet& model, Findings& findings) {
  const TensorLookup& tensors = context.tensors(model);
  std::map<std::string, std::string> absent = certain_ties(context, model);
  std::erase_if(absent, [&](const auto& tie) { return tensors.contains(tie.first) || !tensors.contains(tie.second); });
  if (absent.empty()) return;
  const Strings aliases = transformed(absent, [](const auto& tie) { return tie.first; });
  Finding& finding = findings.add(Severity::warning, model.name(),
                                  "{} {} not stored, and --keep-tied asks for every name of a tied weight",
                                  listing(aliases), aliases.size() == 1 ? "is" : "are");
  finding.fix = storing_tied_names(context, model, storing(context, model, absent));
}

void check(const Context& context, const WeightSet& model, Findings& findings) {
  const TensorLookup& tensors = context.tensors(model);
  const std::vector<architecture::Tie>& ties = audit_of(context, model).ties;
  Strings restored;
  std::set<std::pair<const Tensor*, const Tensor*>> compared;  // two ties may lead to the same stored pair
  for (const architecture::Tie& tie : ties) {
    const Tensor* alias = tensors.find(tie.alias);
    if (tensors.contains(tie.source) && alias == nullptr) check_nested_flags(context, model, tie, findings);
    if (!tie.active || alias == nullptr || !is_plain_float(alias->dtype)) continue;
    const Tensor* source = stored_behind(tensors, ties, tie.source);
    if (source == nullptr) {
      // The fault is a head in place of its embedding. FSMT and LUKE save an alias of another kind by design.
      if (is_embedding_or_bias(tie.alias)) continue;
      if (!contains(restored, tie.source)) report_lone_alias(context, model, tie, findings);
      restored.push_back(tie.source);
    } else if (source->shape() == alias->shape() && is_plain_float(source->dtype) &&
               compared.emplace(source, alias).second && tied_pair_differs(context, model, *source, *alias)) {
      report_difference(context, model, tie, *source, findings);
    }
  }
  if (context.settings.keep_tied) check_kept_ties(context, model, findings);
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
          "A lone head is renamed to the embedding. When both differ, the flag is cleared, and any other name that it "
          "ties is stored; a model whose layers share tensors through that flag, as Zamba's do, is left alone. For T5 "
          "and its kin that is unsafe, because the flag also scales their logits. Nested flags that disagree are made "
          "to agree with the version that wrote them. With `--keep-tied`, an absent head is stored.",
      .messages = {"Cannot copy out of meta tensor", "but both are present in the checkpoints"},
      .check = on_transformers(check),
      .second_aspect = Aspect::targets,
  };
}

}  // namespace ckpt_doctor::rules::tie_mismatch
