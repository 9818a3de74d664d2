#pragma once

#include "base/text.hpp"

namespace ckpt_doctor {

// Throws Error unless `name` is one of `known`. `what` is a noun: "rule". A typo gets the nearest spelling. `lister`
// is the command that prints a long list.
void require_known(std::string_view what, const std::string& name, const Strings& known,
                   std::string_view lister = "--help");

}  // namespace ckpt_doctor
