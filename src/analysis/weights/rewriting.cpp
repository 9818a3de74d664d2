#include "analysis/weights/rewriting.hpp"

#include <nlohmann/json.hpp>
#include <set>

#include "analysis/context/affected_loaders.hpp"
#include "analysis/context/audits.hpp"
#include "analysis/loaders/unpicklers.hpp"
#include "analysis/weights/config_beside.hpp"
#include "formats/json/json.hpp"
#include "model/file_names.hpp"

namespace ckpt_doctor::rules {
namespace {

// Whether the folder says that its loader is one that finds safetensors in place of a pickle.
bool loader_takes_safetensors(const Checkpoint& checkpoint, const WeightSet& set) {
  const Json& config = checkpoint.config();
  if (set.library == Library::transformers)
    return checkpoint.describes(Library::transformers) || is_timm_model(config) || is_dense_module(config);
  return set.library != Library::none;
}

// A pickle that was hidden behind placeholders or broken safetensors is not what any run resumed from.
bool was_hidden(const PendingChanges& pending, const WeightSet& set) {
  return std::ranges::any_of(pending.removed_tensors, [&](const WeightFile& file) {
    const auto name = parse_weight_name(file.name);
    const auto is_empty = [](const Tensor& tensor) { return tensor.shape() == Shape{0}; };
    return name && name->library == set.library && name->format == Format::safetensors &&
           contains(pending.removed, file.name) &&
           (!file.is_intact() || std::any_of(file.tensors.begin(), file.tensors.end(), is_empty));
  });
}

// What a change of names or format in place takes for granted; empty when it is safe.
std::string guess_behind(const Context& context, const WeightSet& set, bool changes_names) {
  const Checkpoint& checkpoint = context.checkpoint;
  if (context.settings.writes_elsewhere || set.distribution) return "";
  for (const WeightFile& file : set.files) {
    if (!file.pickle || file.rewrite) continue;
    if (file.pickle->holds_optimizer)
      return fmt::format("you will not resume training from {}, whose optimizer state the new file will not have",
                         file.name);
    if (!loader_takes_safetensors(checkpoint, set))
      return fmt::format("none of your code opens {} by that name", file.name);
  }
  if (checkpoint.folder->training.optimizer_names.empty() ||
      !(changes_names || (set.is_pickle() && !was_hidden(context.pending, set))))
    return "";
  return fmt::format(
      "you will not resume training from this folder (it holds {}; a resumed run would not find its weights)",
      checkpoint.folder->training.optimizer_names[0]);
}

// Without a dtype in the config, transformers loads all weights in that of the first one. A pickle has the model's
// order and safetensors has another, so the config must say which dtype that was.
void pin_dtype(const Context& context, const WeightSet& set, Fix& fix) {
  const Json& config = context.checkpoint.config();
  if (!set.is_pickle() || set.library != Library::transformers ||
      !context.checkpoint.describes(Library::transformers) || json::find(config, "/dtype") != nullptr ||
      json::find(config, "/torch_dtype") != nullptr)
    return;
  std::vector<DType> dtypes;
  for (const Tensor* tensor : set.tensors()) {
    if (is_plain_float(tensor->dtype) && !contains(dtypes, tensor->dtype)) dtypes.push_back(tensor->dtype);
  }
  if (dtypes.size() < 2) return;
  const std::string_view name = info(dtypes[0]).torch_name;
  fix.summary += fmt::format(", and note in config.json that it loads as {}", name);
  fix.edits.emplace_back(edit::SetJson{config_name(), "/torch_dtype", json::quote(name)});
}

std::optional<Fix> guarded(const Context& context, const WeightSet& set, Fix fix, bool changes_names) {
  if (!can_be_rewritten(context, set)) return std::nullopt;
  pin_dtype(context, set, fix);
  const Strings companions = files_to_take_along(context, set);
  if (!companions.empty()) fix.edits.emplace_back(edit::TakeAlong{companions});
  fix.guess = guess_behind(context, set, changes_names);
  fix.is_safe_elsewhere = !fix.guess.empty();
  if (const std::string& other = context.checkpoint.folder->shard_beside; !other.empty() && companions.empty())
    fix.assume(fmt::format("{} is a whole model, and {} holds no other part of it", set.name(), other));
  for (const WeightFile& file : set.files) {
    if (!file.pickle || file.rewrite || file.pickle->rival_keys.empty()) continue;
    fix.assume(fmt::format("the weights wanted are those under {}, not under {}", file.pickle->nested_under,
                           listing(file.pickle->rival_keys)));
  }
  return fix;
}

}  // namespace

std::string refused_dtype(const Context& context, const WeightSet& set) {
  // Only a model that transformers 4 could load has something to lose.
  const bool is_loadable =
      context.checkpoint.config().contains("auto_map") ||
      architecture::is_known_class(audit_of(context, set, Version::transformers4).class_name, Version::transformers4);
  if (set.library != Library::transformers || !is_loadable) return "";
  std::set<DType> dtypes;
  for (const Tensor* tensor : context.tensors(set).all()) dtypes.insert(tensor->dtype);
  for (const Loader& loader : all_loaders()) {
    for (const DType dtype : is_target(context, loader) ? dtypes : std::set<DType>()) {
      if (contains(loader.refuses, fmt::format("dtype-{}", info(dtype).name)))
        return fmt::format("{} refuses a safetensors file that holds {}", loader.name, info(dtype).torch_name);
    }
  }
  return "";
}

bool can_be_rewritten(const Context& context, const WeightSet& set) {
  const auto is_convertible = [](const WeightFile& file) {
    return file.opaque().empty() && !is_known_to_run_code(file);
  };
  if (!set.is_intact() || !std::all_of(set.files.begin(), set.files.end(), is_convertible)) return false;
  if (set.is_pickle() && !refused_dtype(context, set).empty()) return false;
  if (set.format != Format::pickle || set.library == Library::none) return true;

  // A pickle takes the safetensors names, under which config.json would not find it, and it would hide another set.
  const auto has_those_names = [&](const WeightSet& other) {
    return other.library == set.library && other.variant == set.variant && other.format == Format::safetensors &&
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
  NamePool pool;
  NewNames::Pairs changes;
  std::vector<std::string_view> taken{"__metadata__"};
  for (std::size_t i = 0; i < tensors.size(); ++i) {
    if (names[i].empty()) continue;
    taken.emplace_back(names[i]);
    if (names[i] != tensors[i]->name) changes.emplace_back(tensors[i]->name, pool.add(names[i]));
  }
  if (first_repeated(taken)) return std::nullopt;
  return edit::Rename{set.id, NewNames(std::move(changes))};
}

}  // namespace ckpt_doctor::rules
