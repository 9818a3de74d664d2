#include "rules/layout/globbing.hpp"

#include "analysis/context/affected_loaders.hpp"
#include "analysis/weights/soundness.hpp"
#include "model/file_names.hpp"
#include "values/compare.hpp"

namespace ckpt_doctor::rules {
namespace {

std::uint64_t element_total(const Context& context, const WeightSet& set) {
  std::uint64_t total = 0;
  for (const Tensor* tensor : context.tensors(set).all()) total += tensor->element_count();
  return total;
}

// Mistral's own format has other names, and permutes the attention's queries and keys. These stay as they are.
bool shows_other_values(const Context& context, const WeightSet& mistral, const WeightSet& model) {
  constexpr std::array<std::array<std::string_view, 2>, 4> counterparts{{
      {"tok_embeddings.weight", "model.embed_tokens.weight"},
      {"output.weight", "lm_head.weight"},
      {"layers.0.attention.wv.weight", "model.layers.0.self_attn.v_proj.weight"},
      {"layers.0.feed_forward.w2.weight", "model.layers.0.mlp.down_proj.weight"},
  }};
  return std::ranges::any_of(counterparts, [&](const auto& names) {
    const Tensor* theirs = context.tensors(mistral).find(names[0]);
    const Tensor* ours = context.tensors(model).find(names[1]);
    return theirs != nullptr && ours != nullptr && can_cast(theirs->dtype) && can_cast(ours->dtype) &&
           samples_differ(*theirs, *ours);
  });
}

// Both loaders read the files in the order of their names, and the last of each tensor wins.
bool is_overwritten(const Context& context, const std::string& file, const WeightSet& loaded) {
  const auto comes_later = [&](const WeightFile& own) {
    const std::string name =
        !loaded.is_converted
            ? own.name
            : format_weight_name(
                  {.library = loaded.library, .shard = 1, .shard_count = loaded.files.size() > 1 ? 2U : 0U});
    return file < name && natural_less(file, name);
  };
  const auto is_replaced = [&](const Tensor* tensor) {
    const Tensor* own = context.tensors(loaded).find(tensor->name);
    return own != nullptr && own->shape() == tensor->shape();
  };
  return std::ranges::all_of(loaded.files, comes_later) &&
         std::ranges::any_of(context.checkpoint.sets, [&](const WeightSet& set) {
           return set.holds_file(file) && set.is_intact() && std::ranges::all_of(set.tensors(), is_replaced);
         });
}

}  // namespace

void check_merged_files(const Context& context, const WeightSet& loaded, Findings& findings) {
  if (loaded.layout == Layout::indexed || !loaded.is_intact() || context.settings.targets.empty()) return;
  for (const std::string& file : context.checkpoint.folder->entries) {
    const auto name = parse_weight_name(file);
    const bool has_its_own_rule =
        name && name->variant.empty() && (name->shard_count > 0 || name->library == Library::peft);
    if (has_its_own_rule || contains(context.pending.removed, file)) continue;
    const AffectedLoaders affected = loaders_merging(context, loaded, file);
    if (!affected.has_target || is_overwritten(context, file, loaded)) continue;
    const bool is_variant = name && !name->variant.empty();
    Finding& finding =
        findings.add(Severity::error, file, "{} is loaded along with {} by {}",
                     is_variant ? fmt::format("the {} variant", name->variant) : file, loaded.name(), affected.text());
    finding.blocks_repair = false;
    finding.help =
        is_variant ? "transformers needs the variant in this folder, and these loaders need it gone; keep two folders"
                   : "move it out of this folder";
  }
}

void check_mistral_copy(const Context& context, const WeightSet& model, Findings& findings) {
  const WeightSet* mistral = primary_set(context.checkpoint, Library::mistral);
  if (mistral == nullptr || !mistral->is_intact() || !flaw_of(context, model).empty()) return;
  const AffectedLoaders affected = loaders_of(context, *mistral);
  // A quantized model packs up to eight values into one element, which only makes the copy look larger.
  const bool is_part = 2 * element_total(context, *mistral) < element_total(context, model);
  if (affected.empty() || (!is_part && !shows_other_values(context, *mistral, model))) return;
  Finding& finding =
      findings.add(affected.severity(), mistral->name(), "{} holds {} {}, and is loaded in its place by {}",
                   mistral->name(), is_part ? "far less than" : "other weights than", model.name(), affected.text());
  finding.blocks_repair = false;
  finding.help = "it may be left from the base model; move it out of this folder";
}

}  // namespace ckpt_doctor::rules
