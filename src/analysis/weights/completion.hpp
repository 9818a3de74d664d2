#pragma once

#include "analysis/context/context.hpp"
#include "model/finding.hpp"

namespace ckpt_doctor::rules {

// What a copy takes from the model that --base names, because the save lacks it.
struct Completion {
  Strings parts;  // "config", "tokenizer"
  std::string first_file;
  Fix fix;
  std::string obstacle;  // why the base's files are not this model's
};

// The config comes first and alone, since the rest is judged by it. Nothing when there is nothing to take.
std::optional<Completion> completion_of(const Context& context);

// Why a config that came from the base does not describe the weights; empty when it does.
std::string misfit_of_borrowed_config(const Context& context);

}  // namespace ckpt_doctor::rules
