#pragma once

#include "base/text.hpp"
#include "formats/jinja.hpp"

namespace ckpt_doctor::rules {

// What a chat template can print that is, or looks like, a special token.
struct Markers {
  Strings all;                 // each once, in the order of the source
  Strings after_content;       // those that are printed next after a message's content
  bool ends_with_eos = false;  // eos_token is printed there too
};

Markers markers_in(const jinja::Template& parsed);

bool is_turn_end(std::string_view token);

}  // namespace ckpt_doctor::rules
