#pragma once

#include <functional>
#include <map>
#include <string>
#include <vector>

#include "ckpt_doctor/architecture/audit.hpp"
#include "ckpt_doctor/engine/options.hpp"
#include "ckpt_doctor/io/wording.hpp"
#include "ckpt_doctor/loaders/loaders.hpp"
#include "ckpt_doctor/model/checkpoint.hpp"
#include "ckpt_doctor/model/finding.hpp"
#include "ckpt_doctor/model/names.hpp"
#include "ckpt_doctor/values/survey.hpp"

namespace ckpt_doctor {

using architecture::Audit;
using architecture::Version;

// The loaders that some trouble reaches.
struct Audience {
  Strings names;
  bool has_target = false;

  [[nodiscard]] bool empty() const { return names.empty(); }
  [[nodiscard]] Severity severity() const { return has_target ? Severity::error : Severity::warning; }
  [[nodiscard]] std::string text() const { return listing(names, names.size()); }
};

// All that a rule may look at: one state of the checkpoint, and what is derived from it once for all rules.
class Context {
 public:
  Context(const Checkpoint& state, const Options& wishes) : checkpoint(state), options(wishes) {}

  const Checkpoint& checkpoint;
  const Options& options;

  // The primary set of each family. Rules about names and tensors look at these, and leave the alternatives alone.
  [[nodiscard]] std::vector<const WeightSet*> primary_sets() const;

  // The primary set of a transformers model; null when there is none, or when it is not whole.
  [[nodiscard]] const WeightSet* model() const;

  [[nodiscard]] bool is_target(const Loader& loader) const;
  [[nodiscard]] Audience readers(const WeightSet& set) const;
  [[nodiscard]] Audience readers(const WeightSet& set, const std::function<bool(const Loader&)>& is_affected) const;
  [[nodiscard]] Audience refusing(const WeightSet& set, std::string_view trait) const;

  // Those that load another file of the folder together with the set, because it matches their glob.
  [[nodiscard]] Audience merging(const WeightSet& set, std::string_view file) const;

  // Damage is an error in a set that is needed, and a warning in an alternative that no target reads.
  [[nodiscard]] Severity severity_of_damage(const WeightSet& set) const;

  [[nodiscard]] const TensorLookup& tensors(const WeightSet& set) const;

  // The version of transformers that wrote the config. Trouble in the other is a note unless it is a named target.
  [[nodiscard]] Version writer() const;
  [[nodiscard]] Version other_version() const;
  [[nodiscard]] bool counts(Version version) const;

  // A set against its architecture; undecided for a set that is no transformers model.
  [[nodiscard]] const Audit& audit(const WeightSet& set) const { return audit(set, writer()); }
  [[nodiscard]] const Audit& audit(const WeightSet& set, Version version) const;

  // The same, had the tensors these names. An empty name leaves a tensor out.
  [[nodiscard]] Audit audit_renamed(const WeightSet& set, const Strings& names,
                                    std::optional<Version> version = std::nullopt) const;

  // The same against the class of the config's model type that fits best, whichever class the config names.
  [[nodiscard]] Audit audit_by_model_type(const WeightSet& set, const Strings& names) const;
  // The same for the writer's version, had config.json this change.
  [[nodiscard]] Audit audit_with(const WeightSet& set, const edit::SetJson& change) const;

  // Whether two sets hold the same bytes under every name that they share. May read both in full.
  [[nodiscard]] bool agree_in_full(const WeightSet& left, const WeightSet& right) const;

  // What one pass over all values found in each intact file. Only for rules of the values stage.
  [[nodiscard]] const std::map<const WeightFile*, FileSurvey>& surveys() const;

  // The tensors that both sets name.
  [[nodiscard]] std::vector<std::pair<const Tensor*, const Tensor*>> pairs(const WeightSet& left,
                                                                           const WeightSet& right) const;

 private:
  [[nodiscard]] Audit run_audit(const Json& config, const WeightSet& set, const Strings* names, Version version) const;

  mutable std::map<int, TensorLookup> lookups_;
  mutable std::map<std::pair<int, Version>, Audit> audits_;
  mutable std::map<std::pair<int, int>, bool> agreements_;
  mutable std::optional<std::map<const WeightFile*, FileSurvey>> surveys_;
};

std::string_view name_of(Version version);

// The class that a wrapper's name in `architectures` hides; "" when only the model type can tell. Nothing when the
// name is no wrapper's.
std::optional<std::string> class_behind_wrapper(const Json& config);

}  // namespace ckpt_doctor
