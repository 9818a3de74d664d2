#include "ckpt_doctor/io/whole_file.hpp"

#include <fstream>

#include "ckpt_doctor/io/error.hpp"
#include "ckpt_doctor/io/file.hpp"

namespace ckpt_doctor {

std::string read_whole_file(const std::string& path) {
  const FilePtr file = File::open(path);
  return file->peek(0, file->size());
}

void write_whole_file(const std::string& path, std::string_view bytes) {
  std::ofstream file(path, std::ios::binary);
  file.write(bytes.data(), static_cast<std::streamsize>(bytes.size()));
  file.close();
  if (!file) fail("cannot write {}", path);
}

}  // namespace ckpt_doctor
