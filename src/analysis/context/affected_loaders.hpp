#pragma once

#include <functional>

#include "analysis/context/context.hpp"
#include "ckpt_doctor/report.hpp"

namespace ckpt_doctor {

// The loaders that a fault reaches.
struct AffectedLoaders {
  Strings names;
  bool has_target = false;  // one of them must work: it is a default one, or --target names it

  [[nodiscard]] bool empty() const { return names.empty(); }
  [[nodiscard]] Severity severity() const { return has_target ? Severity::error : Severity::warning; }
  [[nodiscard]] std::string text() const { return listing(names, names.size()); }
};

bool is_target(const Context& context, const Loader& loader);

// Those that would load the set.
AffectedLoaders loaders_of(const Context& context, const WeightSet& set,
                           const std::function<bool(const Loader&)>& is_affected = nullptr);
// Those of them whose `refuses` in loaders.json has the trait.
AffectedLoaders loaders_refusing(const Context& context, const WeightSet& set, std::string_view trait);
// Those of them that also load another file of the folder, because it matches their glob.
AffectedLoaders loaders_merging(const Context& context, const WeightSet& set, std::string_view file);

// Damage is an error in a set that is needed, and a warning in an alternative that no target reads.
Severity severity_of_damage(const Context& context, const WeightSet& set);

}  // namespace ckpt_doctor
