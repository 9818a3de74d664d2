#pragma once

#include "analysis/conversion/name_map.hpp"
#include "analysis/conversion/run_settings.hpp"

// The config.json of a converted model: a new one, or the user's own against what the run recorded.
namespace ckpt_doctor::conversion {

Sizes sizes_in(const Json& config);

// Why a family cannot express what the run states: "mixtral has no norm_topk_prob of false". Empty if it can.
std::string misfit_of_family(const std::string& model_type, const RunSettings& run);

// A config in the form that transformers 4 and 5 both read. Its sizes are those of the converted tensors.
Json new_config(const std::string& model_type, const RunSettings& run, const std::vector<Tensor>& tensors);

// A field in which a config differs from the run.
struct Correction {
  std::string pointer;
  Json value;
  std::optional<Json> found;  // nothing if the config leaves it to a default
};

struct Comparison {
  std::vector<Correction> corrections;
  std::string conflict;  // a difference that shows another model, or that is not for us to settle
  Strings guesses;
};

Comparison compare_with_run(const Json& config, const RunSettings& run);

// "default" for a config without scaling.
std::string rope_type_in(const Json& config);

}  // namespace ckpt_doctor::conversion
