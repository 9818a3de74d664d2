#pragma once

#include <optional>

#include "base/text.hpp"

// Changes to JSON text that leave every other byte alone. Parsing and printing again would reorder keys, reformat
// numbers and lose bare NaN.
namespace ckpt_doctor::json {

// `text` must be a valid JSON object. Sets the member at `pointer` to the JSON text `value`, creating the objects on
// the way, or removes it when there is no value.
std::string with_member(std::string_view text, std::string_view pointer, const std::optional<std::string>& value);

// The text of a member's value in a valid JSON object.
std::optional<std::string_view> member_text(std::string_view text, std::string_view key);

// The keys of such a member in the order of the text, which a Json does not keep. None unless both are objects.
Strings keys_in_order(std::string_view text, std::string_view key);

}  // namespace ckpt_doctor::json
