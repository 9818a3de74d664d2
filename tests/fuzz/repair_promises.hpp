#pragma once

#include "support/workspace.hpp"

namespace ckpt_doctor::fuzz {

// Checks a folder, and requires a report whatever the folder holds.
testing::Result checked(const std::string& folder, Strings flags);

// Checks, repairs, checks again and undoes, and requires at each step what docs/reference/promises.md says.
void require_sound_repair(const std::string& folder, const Strings& flags);

}  // namespace ckpt_doctor::fuzz
