#pragma once

#include <cstdint>
#include <string_view>

#include "formats/json_listener.hpp"

namespace ckpt_doctor::json {

struct PlainProgress {
  std::uint64_t events = 0;  // passed to the listener
  bool is_complete = false;
};

// Streams the JSON that headers, indexes and tokenizers consist of. It is several times faster than the full parser,
// and stops at errors, exponents and escaped surrogates, so that the full parser alone decides what is invalid.
PlainProgress stream_plain(std::string_view text, Listener& listener);

}  // namespace ckpt_doctor::json
