#pragma once

#include <cstdint>

#include "ckpt_doctor/source.hpp"
#include "formats/json/json_listener.hpp"

namespace ckpt_doctor::json {

struct FastProgress {
  std::uint64_t events = 0;  // passed to the listener
  bool is_complete = false;
};

// Streams an object or an array with simdjson. It stops at whatever simdjson refuses, so that the full parser alone
// decides what is invalid, and words the error.
FastProgress stream_fast(const Bytes& text, Listener& listener);

}  // namespace ckpt_doctor::json
