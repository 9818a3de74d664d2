#pragma once

#include <string>

namespace ckpt_doctor {

// One screen of 80 columns. The topic is a command, "fix" for the flags of check that repair, or empty for an overview.
std::string help_text(const std::string& topic);

}  // namespace ckpt_doctor
