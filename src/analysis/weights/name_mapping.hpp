#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "base/text.hpp"
#include "model/tensor.hpp"

// Finds which of the names that a model wants each stored tensor stands for, from the names and shapes alone.
namespace ckpt_doctor {

struct NamedShape {
  std::string_view name;
  const Shape* shape = nullptr;  // null fits any
};

// One way in which names differ. It maps tensors whose names are equal but for their numbers.
struct NamePattern {
  std::string stored;  // with {i} and {j} for the numbers
  std::string wanted;
  Strings dropped;  // segments
  Strings inserted;
  std::vector<std::pair<std::size_t, std::size_t>> pairs;  // places in the two lists
  bool guesses_numbers = false;                            // they fit in another order too, or a 0 comes or goes
  std::string rival{};                                     // another name that fits as well, on either side
};

// Segments may be inserted, dropped or moved, and numbers may move or be glued to a segment. A number never changes,
// and neither does the name of the module that holds the tensor: wq is not q_proj, nor w1 gate_proj, since other names
// come with other layouts. No tensor of either list is in two patterns. Finds nothing if the names are so many and so
// alike that the search would be slow.
std::vector<NamePattern> find_name_patterns(const std::vector<NamedShape>& stored,
                                            const std::vector<NamedShape>& wanted);

// "a.b.* -> b.*" for each pattern, without repeats, the one with the most tensors first.
Strings describe_patterns(const std::vector<NamePattern>& patterns);

// Two names without the segments that end both. Each is empty or ends in a dot, unless it is the whole name.
std::pair<std::string_view, std::string_view> differing_starts(std::string_view left, std::string_view right);

}  // namespace ckpt_doctor
