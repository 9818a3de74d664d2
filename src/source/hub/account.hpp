#pragma once

#include "source/hub/address.hpp"

namespace ckpt_doctor {

// The Hub answers alike for a repository that is absent and for one that is hidden. For an address that got this
// answer, throws HubError unless the token could see every repository of that owner.
void require_truly_absent(const HubAddress& address);

}  // namespace ckpt_doctor
