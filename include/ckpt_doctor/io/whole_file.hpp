#pragma once

#include <string>
#include <string_view>

namespace ckpt_doctor {

// Both throw Error. For small files that need not survive a crash.
std::string read_whole_file(const std::string& path);
void write_whole_file(const std::string& path, std::string_view bytes);

}  // namespace ckpt_doctor
