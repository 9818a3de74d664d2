#include "analysis/weights/misnaming.hpp"
#include "analysis/weights/rewriting.hpp"
#include "engine/rule.hpp"
#include "engine/versions.hpp"
#include "rules/layout/gathering.hpp"

namespace ckpt_doctor::rules::misnamed_tensors {
namespace {

void report_names(const Context& context, const WeightSet& set, Version version, Misnaming misnaming,
                  Findings& findings) {
  constexpr std::size_t most_shown = 4;
  const Audit& audit = audit_of(context, set, version);
  Finding& finding =
      findings.add(Severity::error, set.name(), "{} stored under {} that {} does not read{}",
                   count_is(misnaming.stored.size(), "tensor"), misnaming.stored.size() == 1 ? "a name" : "names",
                   audit.class_name, qualifier(context, version));
  finding.details = misnaming.patterns;
  if (finding.details.size() > most_shown + 1) {
    finding.details.resize(most_shown);
    finding.details.push_back("and " + count_of(misnaming.patterns.size() - most_shown, "other pattern"));
  }
  finding.details.emplace_back("The loader logs a warning and leaves those weights untrained.");
  finding.tensors = misnaming.stored;
  finding.explained = std::move(misnaming.supplied);
  finding.explained.insert(finding.explained.end(), misnaming.stored.begin(), misnaming.stored.end());
  // A head looks as if it stood in for its embedding, while that is under another name.
  for (const architecture::Tie& tie : audit.ties) {
    if (!context.tensors(set).contains(tie.source) && contains(misnaming.names, tie.source))
      finding.explained.push_back(tie.alias);
  }
  if (!misnaming.ambiguity.empty()) {
    finding.details.push_back("There is more than one way to pair the names: " + misnaming.ambiguity);
    finding.help = "rename the tensors in the script that saved them, or drop the copy that you do not want";
  } else if (const auto rename = rename_to(context, set, misnaming.names)) {
    finding.fix = renaming(context, set, misnaming.stored.size() == 1 ? "rename it" : "rename them", {*rename});
  }
  for (const std::string& guess : finding.fix ? misnaming.guesses : Strings()) finding.fix->assume(guess);
}

void check_names(const Context& context, const WeightSet& set, Findings& findings) {
  for (const Version version : {writer_version(context), other_version(context)}) {
    auto misnaming = must_work(context, version) ? find_misnaming(context, set, version) : std::nullopt;
    if (misnaming) return report_names(context, set, version, std::move(*misnaming), findings);
  }
}

Fix gathering_fix(const Gathering& gathering) {
  const std::vector<WeightFile>& files = gathering.series->files;
  Fix fix{files[0].pickle ? "write them as safetensors shards with an index, leaving these files as they are"
                          : "give them an index",
          gathering.edits};
  if (!gathering.is_confirmed) fix.assume("they hold all of the model that the config describes");
  if (gathering.series->has_gap) fix.assume("no shard is lost, although the numbering has a gap");
  for (const WeightFile& file : files) {
    if (!file.pickle || file.pickle->rival_keys.empty()) continue;
    fix.assume(fmt::format("the weights wanted are those under {}, not under {}", file.pickle->nested_under,
                           listing(file.pickle->rival_keys)));
    break;
  }
  return fix;
}

void check_shards(const Context& context, Findings& findings) {
  const std::vector<Gathering> all = gatherings_of(context);
  const auto is_kept = [&](const Gathering& one) { return one.series->holds_file(context.settings.keep); };
  const std::vector<Gathering> kept = filtered(all, is_kept);
  const std::vector<Gathering> whole =
      filtered(kept.empty() ? all : kept, [](const Gathering& one) { return one.lost.empty(); });
  if (all.empty()) return;
  const Gathering& last = !whole.empty() ? whole.back() : !kept.empty() ? kept.back() : all.back();
  const Strings names = transformed(last.series->files, &WeightFile::name);
  Finding& finding = findings.add(Severity::error, names[0], "the weights are in {} that no index lists",
                                  count_of(names.size(), "numbered file"));
  finding.details = {listing(names), "Loaders do not look for those, and find no weights."};
  if (whole.empty()) {
    finding.details.push_back("None of them holds " + summarize_names(last.lost));
    finding.help = "copy the shard that is absent";
    return;
  }
  finding.fix = gathering_fix(last);
  if (all.size() == 1 || !kept.empty()) return;
  finding.fix->assume(fmt::format("{} begins the save that you want, of the {} here", names[0], all.size()));
  if (whole.size() == 1) return;
  finding.choices = transformed(whole, [](const Gathering& one) { return one.series->files[0].name; });
  finding.are_choices_comparable = false;
}

}  // namespace

Rule rule() {
  return {
      .name = "misnamed-tensors",
      .stage = Stage::model,
      .summary = "The weights are there, under names or in files that the loader does not read.",
      .explanation =
          "transformers fills the model with random values, and only logs it. The rule pairs the names that the class "
          "misses with those that it has no place for, one to one and with equal shapes. Segments may be inserted, "
          "dropped or moved, and a number may be moved or glued to a segment. It never pairs other numbers, as when "
          "layers count from 1, or modules with other names, such as Meta's `wq` with `q_proj`, whose rows are in "
          "another order. Nor does it take a LoRA's `base_layer` or an optimizer's state for the weight. The rule also "
          "finds a model in numbered files without an index, such as torchtune's `hf_model_0001_0.pt`. Files that "
          "share a tensor's name are steps or ranks, and are never taken for shards.",
      .cause =
          "A converter or trainer wrote the names of its own modules, or a release of transformers saved names that "
          "the next does not load.",
      .repair =
          "The tensors are renamed, and scales follow their weights. That is unsafe if one segment replaces another, "
          "if the numbers fit in two orders, if a dropped segment may be a module or a second model, or if other "
          "tensors are left without a place. There is no fix when two mappings fit equally well. Numbered safetensors "
          "files get an index, and numbered pickles are written as safetensors shards beside them. Choose among the "
          "saves of several steps with `--keep`.",
      .messages = {"were not used when initializing*were not initialized from the model checkpoint",
                   "Missing key(s) in state_dict*Unexpected key(s) in state_dict", "| UNEXPECTED*| MISSING",
                   "no file named*found in directory"},
      .check = both(check_shards, on_primary_sets(check_names)),
  };
}

}  // namespace ckpt_doctor::rules::misnamed_tensors
