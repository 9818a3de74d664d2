#pragma once

#include <fstream>

#include "base/error.hpp"
#include "base/reading.hpp"
#include "source/local_disk.hpp"

namespace ckpt_doctor {

inline std::string read_whole_file(const std::string& path) { return read_whole_file(local_disk(), path); }

inline void write_whole_file(const std::string& path, std::string_view bytes) {
  if (!(std::ofstream(path, std::ios::binary) << bytes).flush()) fail("cannot write {}", path);
}

}  // namespace ckpt_doctor
