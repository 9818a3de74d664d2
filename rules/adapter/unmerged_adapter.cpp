#include <deque>
#include <set>

#include "analysis/context/adapters.hpp"
#include "analysis/loaders/module_names.hpp"
#include "analysis/lora/merge.hpp"
#include "analysis/lora/merge_state.hpp"
#include "analysis/weights/rewriting.hpp"
#include "engine/rule.hpp"
#include "rules/adapter/unmerged.hpp"

namespace ckpt_doctor::rules::unmerged_adapter {
namespace {

// A wrapped model's state dict, taken apart.
struct Halves {
  std::deque<Tensor> own;  // the base's tensors, under their own names
  std::vector<const Tensor*> base;
  lora::Adapter adapter;
  std::vector<Edit> edits;  // that leave only the base's tensors
  bool has_collision = false;
};

Halves take_apart(const Context& context, const WeightSet& model) {
  Halves halves;
  std::vector<const Tensor*> trained;
  Strings trained_names;
  edit::Drop drop{model.id, {}};
  NewNames::Pairs renamed;
  std::set<std::string> taken;
  for (const Tensor* tensor : context.tensors(model).all()) {
    const std::string saved = saved_adapter_name(tensor->name);
    const std::string plain = lora::name_in_base(std::string_view(saved).substr(peft_prefix.size()));
    const bool is_trained =
        has(saved, ".lora_") || has(tensor->name, ".modules_to_save.") || has(saved, ".trainable_tokens_");
    halves.has_collision |= !taken.insert(is_trained ? saved : plain).second;
    if (is_trained) {
      drop.names.emplace_back(tensor->name);
      if (has(saved, ".trainable_tokens_original")) continue;
      trained.push_back(tensor);
      trained_names.push_back(saved);
    } else {
      if (plain != tensor->name) renamed.emplace_back(tensor->name, plain);
      halves.own.emplace_back(*tensor).name = plain;
      halves.base.push_back(&halves.own.back());
    }
  }
  halves.adapter = lora::read_adapter(trained, trained_names);
  halves.edits = {std::move(drop), edit::Rename{model.id, NewNames(std::move(renamed))}};
  return halves;
}

// Which updates the fix adds, and what that takes for granted.
struct Additions {
  std::vector<lora::Placement> placements;
  std::string guess;
};

Additions choose_additions(const Context& context, const lora::Fit& fit, const lora::Config& config, Finding& finding) {
  using lora::MergeState;
  const WeightSet* base = base_weights(context);
  const std::vector<MergeState> states =
      base != nullptr ? lora::merge_states(fit, config, context.settings.base.checkpoint->config(), base->tensors())
                      : std::vector(fit.placements.size(), MergeState::unknown);
  const auto count = [&](MergeState state) { return static_cast<std::size_t>(std::ranges::count(states, state)); };
  const std::size_t added = count(MergeState::added);
  const std::size_t pending = count(MergeState::pending);
  if (added + pending > 0)
    finding.details.push_back(
        fmt::format("The base shows that the update is already in the weights of {}, and not yet in those of {}.",
                    count_of(added, "module"), pending));
  // A module that shows nothing is taken to be like the others.
  const bool seems_merged = added > 0 && pending == 0;
  Additions additions;
  Strings undecided;
  for (std::size_t i = 0; i < states.size(); ++i) {
    if (states[i] == MergeState::unknown) undecided.push_back(fit.placements[i].module->path);
    if (states[i] == MergeState::pending || (states[i] == MergeState::unknown && !seems_merged))
      additions.placements.push_back(fit.placements[i]);
  }
  if (base == nullptr) {
    additions.guess =
        "merge_adapter() was not called before the save, so the update is not in the weights yet, which --base DIR "
        "would show";
  } else if (!undecided.empty()) {
    additions.guess = fmt::format("the update of {} is {} in the weights, which the base does not show",
                                  summarize_names(undecided), seems_merged ? "already" : "not yet");
  }
  return additions;
}

// Returns why there can be no fix, or "".
std::string offer_fix(const Context& context, const WeightSet& model, Finding& finding) {
  Halves halves = take_apart(context, model);
  if (halves.has_collision) return "they hold several adapters";
  if (!halves.adapter.unknown.empty())
    return fmt::format("{} is no tensor of a plain LoRA", halves.adapter.unknown[0]->name);
  const bool has_config = context.checkpoint.has_config(Library::peft);
  const lora::Config config(context.checkpoint);
  if (std::string obstacle = has_config ? lora::obstacle_to_merge(config) : ""; !obstacle.empty()) return obstacle;
  const Json& model_config = context.checkpoint.config();
  lora::Fit fit = lora::fit_best(halves.base, model_config, halves.adapter, config).best;
  // Here the names show which modules are copies.
  fit.copies.merge(fit.replacements);
  Additions additions = choose_additions(context, fit, config, finding);
  const bool is_merged = additions.placements.empty() && !fit.placements.empty();
  const auto agrees_with_config = [&](const lora::Placement& one) {
    return (one.is_of_parameter || config.rank_of(one.target) == one.module->down->shape()[0]) &&
           config.is_set("use_dora") == (one.module->magnitudes != nullptr);
  };
  if (fit.misfit_count() == 0 && fit.doubt.empty() && fit.placements.size() != halves.adapter.modules.size())
    return "a module lacks lora_A or lora_B";
  if (!has_config && fit.misfit_count() > 0) return "only the run's adapter_config.json says what the LoRA lies on";
  fit.placements = std::move(additions.placements);
  if (!is_merged && (!has_config || !config.is_set("lora_alpha")))
    return "only the run's adapter_config.json has the LoRA's scale";
  if (!std::ranges::all_of(fit.placements, agrees_with_config)) return "adapter_config.json is that of another LoRA";
  if (fit.token_rows.size() != halves.adapter.token_rows.size() && !is_merged)
    return "adapter_config.json does not name the trained tokens";
  lora::Merge merge = lora::plan_merge(fit, config, model_config, model.id, std::nullopt);
  if (!merge.refusal.empty()) return merge.refusal;
  const double share = lora::surviving_share_of(merge).value_or(1);
  std::ranges::move(merge.edits, std::back_inserter(halves.edits));
  if (has_config) halves.edits.emplace_back(edit::RemoveJson{config_name(Library::peft)});
  finding.fix = renaming(context, model,
                         is_merged ? "drop the LoRA's tensors, and give the others their own names"
                                   : "add the LoRA to the weights, and give them their own names",
                         std::move(halves.edits));
  if (finding.fix && !additions.guess.empty()) finding.fix->assume(additions.guess);
  if (finding.fix && share < lora::least_surviving_share)
    finding.fix->assume(fmt::format("you accept that only {:.1f}% of the update survives rounding", 100 * share));
  return "";
}

void check(const Context& context, const WeightSet& model, Findings& findings) {
  if (!holds_unmerged_lora(context, model)) return;
  Finding& finding = findings.add(Severity::error, model.name(),
                                  "{} is a whole model that was saved with its LoRA layers still in it", model.name());
  for (const Tensor* tensor : context.tensors(model).all()) {
    if (is_lora_tensor(tensor->name)) finding.tensors.emplace_back(tensor->name);
  }
  finding.details = {summarize_names(finding.tensors),
                     "No weight is lost, but transformers does not find the adapted ones, and ignores the LoRA."};
  const std::string obstacle = context.checkpoint.describes(Library::transformers) ? offer_fix(context, model, finding)
                                                                                   : "there is no config.json";
  if (obstacle.empty()) return;
  finding.details.push_back(fmt::format("There is no fix, because {}.", obstacle));
  finding.help = context.checkpoint.has_config(Library::peft)
                     ? "load the state dict into the PEFT model, call merge_and_unload(), and save the result"
                     : "copy the run's adapter_config.json into this folder, and check it again with --base DIR";
}

}  // namespace

Rule rule() {
  return {
      .name = "unmerged-adapter",
      .stage = Stage::tensors,
      .summary = "A whole model was saved with its LoRA layers still in it.",
      .explanation =
          "The adapted weights are named `.base_layer.weight`, with `lora_A` and `lora_B` beside them. transformers "
          "leaves those layers at random values, with only a log line.",
      .cause =
          "The model inside a PEFT model was saved, or `merge_adapter()` was called in place of `merge_and_unload()`. "
          "Save what `merge_and_unload()` returns, or save the adapter and use `ckpt-doctor merge`.",
      .repair =
          "The update is added to the weights, the LoRA's tensors are dropped, and the others get their own names. "
          "That needs the run's adapter_config.json in the folder, for the scale. After `merge_adapter()` the update "
          "is already in the weights, and must not be added again. With `--base`, that is decided for each module "
          "from its values. Without, the fix is unsafe, and assumes that no module was merged. It is also unsafe if "
          "most of the update would be lost to rounding.",
      .messages = {"were not used when initializing*.base_layer.", "were not used when initializing*.lora_A.",
                   "No such file or directory: *adapter_model.safetensors"},
      .check = on_transformers(check),
  };
}

}  // namespace ckpt_doctor::rules::unmerged_adapter
