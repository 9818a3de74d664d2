#pragma once

#include "analysis/context/context.hpp"

// Model::hyperparameters and Model::restating for a folder with a config.json.
namespace ckpt_doctor::rules {

Json hyperparameters_of(const Context& context);
std::vector<Edit> restating_in_config(const Context& context, const std::string& name, const Json& value);

}  // namespace ckpt_doctor::rules
