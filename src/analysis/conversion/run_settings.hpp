#pragma once

#include <nlohmann/json.hpp>

#include "model/weight_set.hpp"

namespace ckpt_doctor::conversion {

// What a trainer's own settings say of its model, under the names of transformers' config.
struct RunSettings {
  Json stated = Json::object();   // a config must agree with these
  Json assumed = Json::object();  // these only fill in a new one
  Strings guesses;                // what that takes for granted
  Strings doubts;                 // what any conversion does
  std::string unhandled;          // a setting that changes the model in a way that no map follows
  bool has_silu = false;
  std::optional<std::uint64_t> attended_length;  // how far attention reached without a window, if the run shows that
  std::uint64_t least_vocabulary = 0;
  std::uint64_t most_padding = 1024;  // rows that may follow the vocabulary's
};

RunSettings run_settings_of(const Dialect& dialect);

}  // namespace ckpt_doctor::conversion
