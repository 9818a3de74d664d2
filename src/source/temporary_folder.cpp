#include "source/temporary_folder.hpp"

#include <cerrno>
#include <cstdlib>
#include <filesystem>
#include <fstream>

#include "base/error.hpp"

namespace ckpt_doctor {

TemporaryFolder::TemporaryFolder() : path_((std::filesystem::temp_directory_path() / "ckpt-doctor-XXXXXX").string()) {
  if (::mkdtemp(path_.data()) == nullptr) fail("cannot create {}: {}", path_, system_message(errno));
}

TemporaryFolder::~TemporaryFolder() {
  std::error_code ignored;
  std::filesystem::remove_all(path_, ignored);
}

std::string TemporaryFolder::put(std::string_view name, std::string_view bytes) {
  const std::filesystem::path path = std::filesystem::path(path_) / name;
  std::error_code ignored;  // the file then fails to open
  std::filesystem::create_directories(path.parent_path(), ignored);
  std::ofstream file(path, std::ios::binary);
  if (!(file << bytes).flush()) fail("cannot write {}: {}", path.string(), system_message(errno));
  return path.string();
}

}  // namespace ckpt_doctor
