#include "base/error.hpp"

#include <cerrno>
#include <system_error>

namespace ckpt_doctor {

ReadError::ReadError(std::string path, std::string cause)
    : Error(fmt::format("cannot read {}: {}", path, cause)), path_(std::move(path)), cause_(std::move(cause)) {}

std::string system_message(int error_number) { return std::generic_category().message(error_number); }

void fail_to_read(const std::string& path, int error_number) {
  if (error_number == EMFILE || error_number == ENFILE || error_number == ENOMEM)
    fail("cannot open {}: {}. That is a limit of this process, not a fault of the file", path,
         system_message(error_number));
  throw ReadError(path, system_message(error_number));
}

}  // namespace ckpt_doctor
