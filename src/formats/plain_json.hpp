#pragma once

#include <cstdint>
#include <string_view>

#include "formats/json_listener.hpp"

namespace ckpt_doctor::json {

struct PlainProgress {
  std::uint64_t events = 0;  // passed to the listener
  bool is_complete = false;
};

// Streams the JSON that headers and indexes consist of: containers, unsigned integers, and ASCII strings without
// escapes. It is several times faster than the full parser, and stops at anything else, errors included, so that the
// full parser alone decides what is valid.
PlainProgress stream_plain(std::string_view text, Listener& listener);

}  // namespace ckpt_doctor::json
