#include "analysis/weights/ties.hpp"

#include <nlohmann/json.hpp>

#include "analysis/context/audits.hpp"
#include "analysis/context/comparisons.hpp"
#include "analysis/loaders/loaders.hpp"
#include "analysis/loaders/name_tables.hpp"
#include "analysis/weights/soundness.hpp"
#include "formats/json/json.hpp"
#include "values/compare.hpp"

namespace ckpt_doctor::rules {
namespace {

// transformers 4 obeys only the nested flag of a composite model, and transformers 5 either.
bool config_ties_embeddings(const Json& config) {
  const Json* nested = json::find(config, "/text_config");
  const Json& deciding = nested != nullptr && nested->is_object() ? *nested : config;
  if (const auto flag = json::find_flag(deciding, "/tie_word_embeddings")) return *flag;
  return architecture::ties_by_default(type_named_in(deciding)).value_or(false);
}

// For a class that the table lacks: the one head and the one embedding, by their usual names.
std::map<std::string, std::string> conventional_tie(const Strings& names) {
  Strings heads;
  Strings embeddings;
  for (const std::string& name : names) {
    if (ends_with_segments(name, "lm_head.weight")) heads.push_back(name);
    if (name_tables().is_embedding(name)) embeddings.push_back(name);
  }
  if (heads.size() > 1 || embeddings.size() != 1) return {};
  return {{heads.empty() ? "lm_head.weight" : heads[0], embeddings[0]}};
}

}  // namespace

std::map<std::string, std::string> certain_ties(const Context& context, const WeightSet& set) {
  return certain_ties(context, set, names_of(context.tensors(set).all()));
}

std::map<std::string, std::string> certain_ties(const Context& context, const WeightSet& set, const Strings& names) {
  const Json& config = context.checkpoint.config();
  // Remote code ties what it likes.
  if (set.library != Library::transformers || config.contains("auto_map")) return {};
  const Audit audit = audit_renamed(context, set, names);
  if (!is_decided(audit))
    return config_ties_embeddings(config) ? conventional_tie(names) : std::map<std::string, std::string>();

  const Audit other = audit_renamed(context, set, names, other_version(context));
  std::map<std::string, std::string> ties;
  for (const architecture::Tie& tie : audit.ties) {
    const auto is_untied_there = [&](const architecture::Tie& theirs) {
      return theirs.alias == tie.alias && !theirs.active;
    };
    if (tie.active && std::none_of(other.ties.begin(), other.ties.end(), is_untied_there)) ties[tie.alias] = tie.source;
  }
  // A head may be tied to an embedding that is itself tied to a shared one.
  for (auto& [alias, source] : ties) {
    const auto further = ties.find(source);
    if (further != ties.end() && further->second != alias && contains(names, further->second)) source = further->second;
  }
  return ties;
}

Strings droppable_aliases(const Context& context, const WeightSet& set, const Strings& names) {
  // For a class that the table lacks, a flag in the config is no proof that the loader ties the names again.
  if (context.settings.keep_tied || !(is_decided(audit_of(context, set)) || architecture_wants(context, set, names)))
    return {};
  const auto tensor_named = [&](const std::string& name) -> const Tensor* {
    const auto place = static_cast<std::size_t>(std::find(names.begin(), names.end(), name) - names.begin());
    return place < names.size() ? context.tensors(set).all()[place] : nullptr;
  };
  const auto ties = certain_ties(context, set, names);
  Strings aliases;
  for (const auto& [alias, source] : ties) {
    const TensorPair pair(tensor_named(alias), tensor_named(source));
    if (pair.first != nullptr && pair.second != nullptr && !ties.contains(source) && have_same_bytes(context, {pair}))
      aliases.push_back(alias);
  }
  return aliases;
}

}  // namespace ckpt_doctor::rules
