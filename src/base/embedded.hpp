#pragma once

#include <string_view>

namespace ckpt_doctor::embedded {

// The bytes of rules/data/<path>, which the build compiles in. Throws std::out_of_range for any other path.
std::string_view table(std::string_view path);

}  // namespace ckpt_doctor::embedded
