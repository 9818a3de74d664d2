#pragma once

#include <string_view>
#include <vector>

namespace ckpt_doctor::embedded {

// The bytes of rules/data/<path>, which the build compiles in. Throws std::out_of_range for any other path.
std::string_view table(std::string_view path);

// The Python files of src/probe, each as "probe/<path>". `table` gives their bytes too.
std::vector<std::string_view> probe_paths();

}  // namespace ckpt_doctor::embedded
