#include "ckpt_doctor/io/error.hpp"

#include <system_error>

namespace ckpt_doctor {

std::string system_message(int error_number) { return std::generic_category().message(error_number); }

}  // namespace ckpt_doctor
