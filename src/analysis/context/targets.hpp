#pragma once

#include "analysis/context/audits.hpp"
#include "analysis/loaders/target_table.hpp"

namespace ckpt_doctor {

// A loader with a table that --target names, and its entry for a model's class.
struct Target {
  const Loader* loader = nullptr;
  std::string class_name;            // empty if the config names none that it could use
  std::optional<TargetClass> entry;  // nothing if the table does not have that
  Outcomes names;                    // by name_pattern

  [[nodiscard]] const std::string& name() const { return loader->name; }
  // What it does with a tensor for which transformers has no place. A leftover is one that it skips on purpose.
  [[nodiscard]] Outcome of_extra(std::string_view tensor, bool is_leftover, const Json& config) const;
};

Target target_for(const Loader& loader, const Json& config);

// Those that would load the set.
std::vector<Target> targets_of(const Context& context, const WeightSet& set);

}  // namespace ckpt_doctor
