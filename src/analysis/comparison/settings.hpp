#pragma once

#include "analysis/comparison/side.hpp"

namespace ckpt_doctor::comparison {

// A setting that gives a copy other outputs than its source.
struct OtherSetting {
  std::string name;  // as Model::hyperparameters has it
  Json own;
  Json wanted;
};

struct SettingsComparison {
  std::vector<OtherSetting> differences;
  std::string gap;  // a clause on what could not be compared
};

// Both sides have a model.
SettingsComparison compare_settings(const Model& copy, const Model& source);

// Tokens of the source to which the copy gives another id, or none. At most a few are named.
struct OtherTokens {
  std::uint64_t count = 0;
  std::vector<Token> first;
};

OtherTokens compare_tokens(const Model& copy, const Model& source);  // both have a vocabulary

}  // namespace ckpt_doctor::comparison
