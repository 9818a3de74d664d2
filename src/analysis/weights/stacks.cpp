#include "analysis/weights/stacks.hpp"

#include <utility>

#include "analysis/loaders/name_tables.hpp"

namespace ckpt_doctor::rules {

Stacks find_stacks(const std::vector<const Tensor*>& tensors) {
  Stacks all;
  for (const Tensor* tensor : tensors) {
    const std::string_view name = tensor->name;
    const auto segments = split(name, '.');
    bool is_innermost = true;
    for (std::size_t i = segments.size() - 1; i-- > 1;) {
      const auto number = parse_number(segments[i]);
      if (!number || !contains(name_tables().stack_names, segments[i - 1])) continue;
      const auto start = static_cast<std::size_t>(segments[i].data() - name.data());
      StackMember& member = all[name.substr(0, start)][*number];
      if (std::exchange(is_innermost, false)) member[name.substr(start + segments[i].size())] = &tensor->shape();
    }
  }
  return all;
}

bool has_same_names(const StackMember& left, const StackMember& right) {
  return std::equal(left.begin(), left.end(), right.begin(), right.end(),
                    [](const auto& one, const auto& other) { return one.first == other.first; });
}

bool is_alike(const StackMember& left, const StackMember& right) {
  return std::equal(left.begin(), left.end(), right.begin(), right.end(), [](const auto& one, const auto& other) {
    return one.first == other.first && *one.second == *other.second;
  });
}

bool is_uniform(const Stack& stack) {
  return std::all_of(stack.begin(), stack.end(),
                     [&](const auto& member) { return is_alike(stack.begin()->second, member.second); });
}

}  // namespace ckpt_doctor::rules
