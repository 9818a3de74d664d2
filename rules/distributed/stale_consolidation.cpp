#include "engine/rule.hpp"
#include "rules/distributed/consolidation.hpp"
#include "rules/distributed/preparation.hpp"
#include "values/compare.hpp"

namespace ckpt_doctor::rules::stale_consolidation {
namespace {

bool holds_other_model(const Context& context, const WeightSet& own, const WeightSet& ranks) {
  Finding unused;
  const auto preparation = prepare_for_transformers(context, ranks, unused);
  if (!preparation) return false;
  const TensorTable& tensors = std::get<edit::PutSet>(preparation->edits.back()).content->files.at(0).tensors;
  constexpr std::size_t most_sampled = 32;
  std::vector<TensorPair> pairs;
  for (std::size_t place = 0; place < tensors.size(); place += tensors.size() / most_sampled + 1) {
    const Tensor* counterpart = context.tensors(own).find(tensors[place].name);
    if (counterpart != nullptr && counterpart->shape() == tensors[place].shape())
      pairs.emplace_back(counterpart, &tensors[place]);
  }
  return any_samples_differ(std::move(pairs));
}

// Trainer's last save may follow its last rank files. verl, Megatron and torchtitan write no weights beside theirs.
void check_values(const Context& context, const WeightSet& own, const WeightSet& ranks, Findings& findings) {
  const Distribution& distribution = ranks.distribution.value();
  const bool is_mapped =
      !distribution.dialect.name.empty() && !distribution.is_deepspeed && distribution.own_library.empty();
  if (!(is_mapped || distribution.is_verls) || ranks.library != Library::transformers ||
      ranks.files[0].tensors.empty() || !holds_other_model(context, own, ranks))
    return;
  Finding& finding =
      findings.add(Severity::warning, own.name(), "{} holds other values than {}", own.name(), describe_ranks(ranks));
  offer_consolidation(context, ranks, finding);
  if (finding.fix)
    finding.fix->assume(fmt::format("{} is the base or an earlier step, and you want this one", own.name()));
}

void check(const Context& context, Findings& findings) {
  const Checkpoint& checkpoint = context.checkpoint;
  const WeightSet* ranks = distributed_set(checkpoint);
  const WeightSet* own = ranks != nullptr ? primary_set(checkpoint, ranks->library) : nullptr;
  if (own == nullptr || own == ranks || !own->is_intact()) return;
  const Metadata metadata = own->files[0].metadata.value_or(Metadata());
  const auto recorded = metadata.find(std::string(tag_metadata_key));
  if (recorded == metadata.end() || checkpoint.folder->training.latest_tag.empty() ||
      ranks->distribution.value().tag.empty()) {
    if (has_own_weights(context, *ranks)) check_values(context, *own, *ranks, findings);
    return;
  }
  const Distribution& latest = ranks->distribution.value();
  if (recorded->second == latest.tag) return;
  Finding& finding = findings.add(Severity::error, own->name(), "{} was consolidated from {}, and `{}` now names {}",
                                  own->name(), recorded->second, latest.tracker, latest.tag);
  if (!missing_rank_files(context, *ranks).empty()) return;
  offer_consolidation(context, *ranks, finding);
  if (finding.fix && !contains(checkpoint.folder->training.names, recorded->second))
    finding.fix->assume(fmt::format("you no longer want {}, whose rank files are gone", recorded->second));
}

}  // namespace

Rule rule() {
  return {
      .name = "stale-consolidation",
      .stage = Stage::layout,
      .summary = "The weights that load are not those of the latest rank files.",
      .explanation =
          "A consolidation records its step in the headers that it writes. If the trainer's tracker, such as `latest`, "
          "now names another, training has gone on, and loaders still get the old weights. Weights beside the rank "
          "files of verl, Megatron or torchtitan are also compared with them by samples, and a difference is a "
          "warning.",
      .cause =
          "The run was resumed and saved into the same folder, or the base's weights were copied there with its "
          "config.",
      .repair =
          "The latest step is consolidated. This is unsafe when the weights being replaced record no step, or when "
          "that step's rank files are gone.",
      .check = check,
  };
}

}  // namespace ckpt_doctor::rules::stale_consolidation
