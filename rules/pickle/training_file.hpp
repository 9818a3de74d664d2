#pragma once

#include "engine/rule.hpp"

// A training file that was named alone, such as Lightning's last.ckpt, has the model under an attribute's name. Only a
// config beside it can show which part of the names that is.
namespace ckpt_doctor::rules {

// If the file holds the model that the config beside it describes, reports names that are not that model's, and returns
// true. The fix also takes the model's other files along.
bool check_against_config_beside(const Context& context, const WeightSet& lone, Findings& findings);

// Says what is still to be done for a Lightning file without such a config.
void check_attribute_prefix(const Context& context, const WeightSet& lone, Findings& findings);

// Reports a lone file that holds only a part of that model, such as one shard.
void check_whole_model(const Context& context, const WeightSet& lone, Findings& findings);

}  // namespace ckpt_doctor::rules
