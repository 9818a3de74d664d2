#include "rules/distributed/consolidation.hpp"

#include <array>

#include "analysis/context/audits.hpp"
#include "analysis/context/cache.hpp"
#include "analysis/loaders/name_tables.hpp"
#include "analysis/weights/casting.hpp"
#include "analysis/weights/rewriting.hpp"
#include "analysis/weights/rivals.hpp"
#include "analysis/weights/soundness.hpp"
#include "analysis/weights/ties.hpp"
#include "engine/edits.hpp"
#include "formats/json/json.hpp"
#include "rules/distributed/preparation.hpp"
#include "values/replicas.hpp"

namespace ckpt_doctor::rules {
namespace {

constexpr std::array dtype_pointers{"/dtype", "/torch_dtype", "/text_config/dtype", "/text_config/torch_dtype"};

std::optional<DType> configured_dtype(const Json& config) {
  for (const char* pointer : dtype_pointers) {
    const auto dtype = dtype_of_torch_name(last_segment(json::find_string(config, pointer).value_or("")));
    if (dtype && can_cast(*dtype)) return dtype;
  }
  return std::nullopt;
}

std::optional<DType> consolidated_dtype(const Context& context, const WeightSet& distributed) {
  if (context.settings.dtype) return context.settings.dtype;
  const auto configured = configured_dtype(context.checkpoint.config());
  if (!configured || distributed.library == Library::peft) return distributed.distribution.value().training_dtype;
  // A cast from one 16-bit type to the other saves nothing, and loses range or digits.
  const DType stored = main_dtype_of(distributed.tensors());
  return configured != DType::f32 && (stored == DType::bf16 || stored == DType::f16) ? stored : configured;
}

// transformers keeps some tensors in float32 whatever the model's dtype, because rounding would ruin them.
Strings uncast_tensors(const Context& context, const WeightSet& distributed, std::optional<DType> dtype) {
  if (!dtype || dtype == DType::f32) return {};
  Strings names = context.settings.dtype ? Strings() : distributed.distribution.value().kept_in_float32;
  const std::string named = class_named_in(context.checkpoint.config());
  const std::string& judged = audit_of(context, distributed).class_name;
  const Globs kept{architecture::float32_globs(judged.empty() ? named : judged, dtype == DType::f16)};
  for (const Tensor* tensor : context.tensors(distributed).all()) {
    if (tensor->dtype == DType::f32 && kept.match(tensor->name)) names.emplace_back(tensor->name);
  }
  return names;
}

// On the Hub nothing is repaired, so the fix may be offered before the replicas are downloaded.
std::string disagreement_in(const Context& context, const Distribution& distribution) {
  try {
    const std::string unequal =
        context.settings.deep ? disagreement_of(distribution.replicas) : quick_disagreement_of(distribution.replicas);
    return unequal.empty() ? repetition_among(distribution.distinct_parts) : unequal;
  } catch (const OverBudget&) {
    context.cache().rests_on_samples = true;
    return "";
  }
}

// For tensors that have the names of their library. `fix` holds the edits that gave them those.
void complete_consolidation(const Context& context, const WeightSet& distributed, Fix fix, Finding& finding) {
  const Distribution& distribution = distributed.distribution.value();
  const auto ties = certain_ties(context, distributed);
  const FrozenEmbeddings& embeddings = distribution.frozen_embeddings;
  const auto base_rows = context.settings.base.vocab_size;
  const bool are_resized = embeddings.rows > 0 && base_rows && base_rows != embeddings.rows;
  Strings absent = distribution.absent_tensors;
  if (are_resized) absent.insert(absent.end(), embeddings.absent.begin(), embeddings.absent.end());
  std::erase_if(absent, [&](const std::string& name) { return ties.contains(name); });
  if (!absent.empty()) {
    finding.tensors = absent;
    finding.details.push_back("No rank stores " + summarize_names(absent));
    finding.help = "it was saved with exclude_frozen_parameters; take the frozen weights from the base model";
    return;
  }
  for (const WeightSet* own : context.checkpoint.candidates(distributed.library)) {
    fix.edits.emplace_back(edit::RemoveSet{own->id, placeholders(context, *own).empty()});
    // The final save of a run can be later than its last step's rank files.
    if (!own->is_intact() && holds_other_values(context, *own, distributed))
      fix.assume(fmt::format("you want this step, though what is left of {} has other values", describe(*own)));
  }
  if (are_resized) {
    for (const Tensor& tensor : embeddings.tensors) fix.edits.emplace_back(edit::Put{distributed.id, tensor});
  } else if (embeddings.rows > 0 && !base_rows && !embeddings.has_peft_left_them_out &&
             context.checkpoint.has(Part::tokenizer)) {
    fix.assume(
        fmt::format("the base model's embeddings have {} too, and were not resized for the tokenizer here, which "
                    "--base DIR would show",
                    count_of(embeddings.rows, "row")));
  }
  const auto dtype = consolidated_dtype(context, distributed);
  fix.edits.emplace_back(edit::Drop{
      distributed.id, droppable_aliases(context, distributed, names_of(context.tensors(distributed).all()))});
  fix.edits.emplace_back(edit::Consolidate{distributed.id, dtype, uncast_tensors(context, distributed, dtype)});
  fix.summary = fmt::format("{} {} into {}{}safetensors, leaving the {} files as they are{}",
                            distribution.own_files.empty() ? "consolidate" : "convert",
                            distribution.tag.empty() ? "them" : distribution.tag, dtype ? info(*dtype).torch_name : "",
                            dtype ? " " : "", distribution.own_files.empty() ? "rank" : "original", fix.summary);

  // transformers 5 casts the weights to the config's dtype.
  const auto configured = configured_dtype(context.checkpoint.config());
  if (dtype && (context.settings.dtype || (configured && configured != dtype)) &&
      distributed.library == Library::transformers) {
    std::vector<Edit> edits = declaring_dtype(context.checkpoint.config(), *dtype, false);
    if (!edits.empty()) fix.summary += "; set the dtype in config.json";
    std::ranges::move(edits, std::back_inserter(fix.edits));
  }

  if (distribution.lacks_masters)
    finding.details.emplace_back(
        "The optimizer's files are absent, so the weights have the precision of the training.");
  for (const std::string& guess : distribution.guesses) fix.assume(guess);
  if (distribution.is_tag_guessed)
    fix.assume(
        fmt::format("{} is the step that you want, as {}", distribution.tag,
                    distribution.tracker.empty() ? "it is the last" : "there is no `" + distribution.tracker + "`"));
  for (const WeightSet& other : context.checkpoint.sets) {
    if (other.distribution && !other.distribution->tag.empty() && other.distribution->tag != distribution.tag)
      fix.assume(fmt::format("you want {}, and not another trainer's {}", describe_ranks(distributed),
                             other.distribution->tag));
  }
  if (distribution.are_shapes_inferred && !is_decided(audit_of(context, distributed)))
    fix.assume(fmt::format("there were no more than {}, which these files do not record",
                           count_of(distribution.rank_count, "rank")));
  if (const std::string refusal = refused_dtype(context, distributed); !refusal.empty())
    fix.assume("you can load the result, though " + refusal);
  finding.fix = std::move(fix);
}

}  // namespace

const WeightSet* distributed_set(const Checkpoint& checkpoint) {
  const WeightSet* found = nullptr;
  for (const WeightSet& set : checkpoint.sets) {
    if (set.distribution && set.layout != Layout::distributed) return nullptr;
    if (set.distribution && (found == nullptr || found->files[0].tensors.empty())) found = &set;
  }
  return found;
}

bool has_own_weights(const Context& context, const WeightSet& distributed) {
  return std::ranges::any_of(context.checkpoint.sets, [&](const WeightSet& set) {
    if (set.distribution || set.library == Library::none) return false;
    const Audit& audit = audit_of(context, set);
    const bool lacks_what_ranks_hold =
        !audit.missing.empty() && audit.unexpected.empty() && is_complete(audit_of(context, distributed));
    return is_unknown(set) || (flaw_of(context, set).empty() && !lacks_what_ranks_hold);
  });
}

Strings missing_rank_files(const Context& context, const WeightSet& distributed) {
  const Distribution& distribution = distributed.distribution.value();
  if (!distribution.missing_files.empty() || !distribution.are_shapes_inferred) return distribution.missing_files;
  const std::vector<const Tensor*>& tensors = context.tensors(distributed).all();
  const auto& misshapen = audit_of(context, distributed).misshapen;
  const bool is_short = 2 * misshapen.size() > tensors.size() && std::ranges::all_of(misshapen, [&](const auto& wrong) {
                          return tensors[wrong.stored]->shape() < wrong.expected;
                        });
  return is_short ? Strings{fmt::format("shard-{:05}-*.safetensors", distribution.rank_count + 1)} : Strings();
}

std::string describe_ranks(const WeightSet& distributed) {
  const Distribution& distribution = distributed.distribution.value();
  const std::string ranks = distribution.rank_count > 0 ? ", " + count_of(distribution.rank_count, "rank") : "";
  const std::string unnamed = distribution.own_files.size() == 2 ? distribution.own_files[0] : "the rank files";
  return fmt::format("{} ({}{})", distributed.name() == "." ? unnamed : distributed.name(), distribution.kind, ranks);
}

void mention_other_steps(const Distribution& distribution, Finding& finding) {
  if (!distribution.other_tags.empty())
    finding.details.push_back(fmt::format("Other steps here: {}. To use one, {}.", listing(distribution.other_tags),
                                          distribution.is_deepspeed
                                              ? fmt::format("write its name into `{}`", distribution.tracker)
                                              : "check its folder"));
}

void offer_consolidation(const Context& context, const WeightSet& distributed, Finding& finding) {
  const Distribution& distribution = distributed.distribution.value();
  mention_other_steps(distribution, finding);
  if (!distribution.refusal.empty()) return explain_refusal(distribution.refusal, distribution.advice, finding);
  // First, since the ranks' parts of a tensor that no map knows would pass for unequal replicas.
  std::optional<Fix> fix = prepare_for_transformers(context, distributed, finding);
  if (!fix) return;
  if (const std::string disagreement = disagreement_in(context, distribution); !disagreement.empty()) {
    finding.details.push_back(disagreement + ", and nothing shows which is the model.");
    finding.help = "check that all its files are from one save, and that the ranks started from the same weights";
    return;
  }
  Draft prepared{context.checkpoint, context.pending};
  for (const Edit& edit : fix->edits) apply_edit(prepared, edit);
  complete_consolidation(Context(prepared, context.settings),
                         *std::ranges::find(prepared.checkpoint.sets, distributed.id, &WeightSet::id), std::move(*fix),
                         finding);
}

}  // namespace ckpt_doctor::rules
