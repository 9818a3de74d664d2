#pragma once

#include "engine/rule.hpp"

namespace ckpt_doctor::rules::stop_token {

using Ids = std::vector<std::uint64_t>;

// Nothing where loading or generate could then raise. The ids go where the old ones are, since a new
// generation_config.json would hide every setting of config.json and of its class.
std::optional<Fix> stopping_on(const Context& context, const std::string& file, const Ids& stops);

}  // namespace ckpt_doctor::rules::stop_token
