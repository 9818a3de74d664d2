#pragma once

#include "ckpt_doctor/io/text.hpp"

namespace ckpt_doctor {

// Throws Error unless `name` is one of `known`. `what` is a noun: "rule". A typo gets the nearest spelling.
void require_known(std::string_view what, const std::string& name, const Strings& known);
void require_rules(const Strings& names);
void require_targets(const Strings& names);

}  // namespace ckpt_doctor
