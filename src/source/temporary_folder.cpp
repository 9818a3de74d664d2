#include "source/temporary_folder.hpp"

#include <cerrno>
#include <cstdlib>
#include <filesystem>

#include "base/error.hpp"

namespace ckpt_doctor {

TemporaryFolder::TemporaryFolder() : path_((std::filesystem::temp_directory_path() / "ckpt-doctor-XXXXXX").string()) {
  if (::mkdtemp(path_.data()) == nullptr) fail("cannot create {}: {}", path_, system_message(errno));
}

TemporaryFolder::~TemporaryFolder() {
  std::error_code ignored;
  std::filesystem::remove_all(path_, ignored);
}

}  // namespace ckpt_doctor
