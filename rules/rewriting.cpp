#include "rewriting.hpp"

#include <unordered_set>

#include "ckpt_doctor/loaders/unpicklers.hpp"

namespace ckpt_doctor::rules {
namespace {

// What a change of names or format in place takes for granted; empty when it is safe.
std::string guess_behind(const Context& context, const WeightSet& set, bool changes_names) {
  const Checkpoint& checkpoint = context.checkpoint;
  if (context.options.writes_elsewhere || set.distribution) return "";
  for (const WeightFile& file : set.files) {
    if (!file.pickle || file.rewrite) continue;
    if (file.pickle->holds_optimizer)
      return fmt::format("no run will resume from the optimizer state in {}", file.name);
    if (set.family == Family::standalone) return fmt::format("nothing opens {} by its name", file.name);
  }
  // A pickle that was hidden behind broken safetensors is not what any run resumed from.
  const bool was_hidden = std::any_of(checkpoint.set_aside.begin(), checkpoint.set_aside.end(),
                                      [](const auto& name) { return has(name, ".safetensors"); });
  if (checkpoint.optimizer_state.empty() || !(changes_names || (set.is_pickle() && !was_hidden))) return "";
  return fmt::format("no run will resume from {}, as it would fail or silently start from initial weights",
                     checkpoint.optimizer_state[0]);
}

std::optional<Fix> guarded(const Context& context, const WeightSet& set, Fix fix, bool changes_names) {
  if (!can_be_rewritten(context, set)) return std::nullopt;
  fix.guess = guess_behind(context, set, changes_names);
  fix.is_safe_elsewhere = !fix.guess.empty();
  if (fix.is_safe_elsewhere) fix.guess += "; with --output DIR this is safe";
  for (const WeightFile& file : set.files) {
    if (!file.pickle || file.rewrite || file.pickle->rival_keys.empty()) continue;
    fix.is_safe_elsewhere = false;
    fix.guess += fmt::format("{}the weights wanted are those under {}, not under {}", fix.guess.empty() ? "" : "; and ",
                             file.pickle->nested_under, listing(file.pickle->rival_keys));
  }
  return fix;
}

}  // namespace

bool can_be_rewritten(const Context& context, const WeightSet& set) {
  const auto is_convertible = [](const WeightFile& file) {
    return file.opaque().empty() && !is_known_to_run_code(file);
  };
  if (!set.is_intact() || !std::all_of(set.files.begin(), set.files.end(), is_convertible)) return false;
  if (set.encoding != Encoding::pickle || set.family == Family::standalone) return true;

  // A pickle takes the safetensors names, under which config.json would not find it, and it would hide another set.
  const auto has_those_names = [&](const WeightSet& other) {
    return other.family == set.family && other.variant == set.variant && other.encoding == Encoding::safetensors &&
           other.layout != Layout::distributed;
  };
  const std::vector<WeightSet>& sets = context.checkpoint.sets;
  return !set.is_configured && std::none_of(sets.begin(), sets.end(), has_those_names);
}

std::optional<Fix> conversion(const Context& context, const WeightSet& set) {
  return guarded(context, set, {"convert to safetensors", {edit::Convert{set.id}}}, false);
}

std::optional<Fix> renaming(const Context& context, const WeightSet& set, std::string summary,
                            std::vector<Edit> edits) {
  return guarded(context, set, {std::move(summary), std::move(edits)}, true);
}

std::optional<Fix> rewriting(const Context& context, const WeightSet& set, std::string summary,
                             std::vector<Edit> edits) {
  return guarded(context, set, {std::move(summary), std::move(edits)}, false);
}

std::optional<edit::Rename> rename_to(const Context& context, const WeightSet& set, const Strings& names) {
  const std::vector<const Tensor*>& tensors = context.tensors(set).all();
  edit::Rename rename{set.id, {}};
  std::unordered_set<std::string_view> taken;
  for (std::size_t i = 0; i < tensors.size(); ++i) {
    if (names[i].empty()) continue;
    if (!taken.insert(names[i]).second || names[i] == "__metadata__") return std::nullopt;
    if (names[i] != tensors[i]->name) rename.names[tensors[i]->name] = names[i];
  }
  return rename;
}

}  // namespace ckpt_doctor::rules
