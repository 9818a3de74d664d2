#pragma once

#include "engine/rule.hpp"

// A training file that was named alone, such as Lightning's last.ckpt, has the model under an attribute's name. Only a
// config beside it can show which part of the names that is.
namespace ckpt_doctor::rules {

// If the file holds the model that the config beside it describes, has the fix give it that model's names and take the
// model's other files along.
void complete_model(const Context& context, const WeightSet& lone, Fix& fix);

// Says what is still to be done where that is not so.
void check_attribute_prefix(const Context& context, const WeightSet& lone, Findings& findings);

}  // namespace ckpt_doctor::rules
