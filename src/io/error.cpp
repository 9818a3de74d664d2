#include "ckpt_doctor/io/error.hpp"

#include <cerrno>
#include <system_error>

namespace ckpt_doctor {

std::string system_message(int error_number) { return std::generic_category().message(error_number); }

void fail_to_read(const std::string& path, int error_number) {
  if (error_number == EMFILE || error_number == ENFILE || error_number == ENOMEM)
    fail("cannot open {}: {}. That is a limit of this process, not a fault of the file", path,
         system_message(error_number));
  throw ReadError(path, system_message(error_number));
}

}  // namespace ckpt_doctor
