#pragma once

#include <string>

#include "ckpt_doctor/source.hpp"
#include "formats/json/json_listener.hpp"

namespace ckpt_doctor::json {

enum class Dialect {
  strict,  // as the safetensors library reads a header
  python   // NaN and Infinity may stand bare
};

// Returns the syntax error with its line and column, or "". Throws FormatError past a limit.
std::string stream(const Bytes& bytes, Dialect dialect, Listener& listener);

}  // namespace ckpt_doctor::json
