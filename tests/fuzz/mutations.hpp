#pragma once

#include <random>
#include <string>
#include <string_view>

// Changes that keep an input's syntax, so that most runs get past the parsers and reach the rules and the repair.
namespace ckpt_doctor::fuzz {

using Random = std::mt19937;

template <typename Range>
const auto& any_in(const Range& range, Random& random) {
  return range[random() % range.size()];
}

// Replaces a key or a value, or removes a member, of a JSON text or a safetensors header. Other bytes stay as they are.
std::string mutate_members(std::string_view bytes, Random& random);

// The same for what follows an input's first line.
std::string mutate_below_heading(std::string_view input, Random& random);

}  // namespace ckpt_doctor::fuzz
