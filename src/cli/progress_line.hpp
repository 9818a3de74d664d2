#pragma once

#include <iosfwd>

#include "ckpt_doctor/options.hpp"

namespace ckpt_doctor {

// Follows a step on one line of a terminal, once it has taken half a second, and clears the line when it ends.
decltype(Runtime::on_progress) progress_line(std::ostream& terminal);

}  // namespace ckpt_doctor
