#pragma once

#include "model/finding.hpp"

namespace ckpt_doctor::rules {

// "null", "boolean", "integer", "float", "string", "list" or "object", as Python would read the value.
std::string_view kind_of(const Json& value);

// Writes the same value as another kind, as 4096 for "4096". Nothing if it has no such spelling.
std::optional<Fix> retyping(const std::string& file, const std::string& pointer, const Json& value,
                            std::string_view kind);

}  // namespace ckpt_doctor::rules
