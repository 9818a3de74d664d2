#pragma once

#include <map>
#include <memory>
#include <optional>
#include <vector>

#include "analysis/lora/adapter.hpp"
#include "analysis/lora/base_model.hpp"

namespace ckpt_doctor::lora {

// A LoRA on a parameter of the base.
struct Placement {
  const Module* module = nullptr;
  const Parameter* parameter = nullptr;
  std::string target;            // the name that the config's ranks and alphas go by
  bool is_transposed = false;    // the weight is [in, out]
  bool is_of_parameter = false;  // by target_parameters
};

struct Misfit {
  const Tensor* tensor = nullptr;
  std::string label;  // "[4, 32], where the base needs [4, 16]"
};

// What PEFT makes of an adapter on one class of its base. It points into the adapter.
struct Fit {
  std::shared_ptr<const BaseModel> base;
  std::vector<Placement> placements;
  std::map<const Parameter*, const Tensor*> copies;        // of modules_to_save, which no tie reaches
  std::map<const Parameter*, const Tensor*> replacements;  // that overwrite the base's own values
  std::map<const Parameter*, std::pair<const Tensor*, std::vector<std::uint64_t>>> token_rows;

  std::vector<const Tensor*> homeless;  // the base has no module of that name
  std::vector<const Tensor*> orphaned;  // it has the module under a newer name, at which PEFT does not apply them
  std::vector<Misfit> misshapen;
  Strings unadapted;    // modules that the config targets, and the adapter has nothing for
  Strings unsaved;      // tensors of modules_to_save that the adapter lacks
  Strings lost_biases;  // that the config says were trained, and the adapter lacks
  Strings random;       // tensors of the class that neither side holds
  std::string doubt;    // why the lists are not the whole truth; empty when they are

  [[nodiscard]] std::size_t misfit_count() const { return homeless.size() + misshapen.size(); }
  // The values that a parameter has before any update; null when neither side holds them whole.
  [[nodiscard]] const Tensor* values_of(const Parameter& parameter) const;
  [[nodiscard]] Shape shape_of(const Parameter& parameter) const;
};

Fit fit_on(std::shared_ptr<const BaseModel> base, const Adapter& adapter, const Config& config,
           const Json& base_config);

// The fit on the class that suits the adapter best, in each version of transformers that has one.
struct Fits {
  Fit best;
  std::optional<Fit> other;
};
Fits fit_best(const std::vector<const Tensor*>& base_tensors, const Json& base_config, const Adapter& adapter,
              const Config& config);

}  // namespace ckpt_doctor::lora
