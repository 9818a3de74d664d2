#pragma once

#include <optional>
#include <string>
#include <string_view>

namespace ckpt_doctor::json {

// The text with what only Python accepts replaced by strict JSON of the same length. Nothing when it has none.
std::optional<std::string> made_strict(std::string_view text);

}  // namespace ckpt_doctor::json
