#include "analysis/weights/siblings.hpp"

#include <nlohmann/json.hpp>

#include "analysis/weights/layer_counts.hpp"

namespace ckpt_doctor::rules {
namespace {

// The members of a stack that have the same names. A hybrid stack has several kinds.
using Kind = std::vector<const Stack::value_type*>;

// Nothing for a stack so varied that it shows no pattern.
std::vector<Kind> kinds_in(const Stack& stack) {
  constexpr std::size_t most_kinds = 16;
  std::vector<Kind> kinds;
  for (const auto& member : stack) {
    const auto is_its = [&](const Kind& kind) { return has_same_names(kind[0]->second, member.second); };
    const auto kind = std::find_if(kinds.begin(), kinds.end(), is_its);
    (kind == kinds.end() ? kinds.emplace_back() : *kind).push_back(&member);
    if (kinds.size() > most_kinds) return {};
  }
  return kinds;
}

// Whether a list with an entry for each layer, such as layer_types, gives this layer a value that no other has.
bool is_singled_out(const Json& level, std::size_t count, std::uint64_t number) {
  if (level.is_array())
    return level.size() == count && number < count && std::count(level.begin(), level.end(), level[number]) == 1;
  return level.is_object() &&
         std::any_of(level.begin(), level.end(), [&](const Json& one) { return is_singled_out(one, count, number); });
}

class StackComparison {
 public:
  StackComparison(const Json& config, std::string_view prefix, const Stack& stack, OddLayers& odd)
      : config_(config), prefix_(prefix), stack_(stack), odd_(odd) {}

  void run() {
    const std::vector<Kind> kinds = kinds_in(stack_);
    find_gaps(kinds);
    for (const Kind& kind : kinds) {
      if (kind.size() == 1) find_absent_tensors(*kind[0], kinds);
      if (kind.size() >= 3) find_odd_shapes(kind);
    }
  }

 private:
  [[nodiscard]] std::string name(std::uint64_t number, std::string_view rest = "") const {
    return fmt::format("{}{}{}", prefix_, number, rest);
  }

  void find_gaps(const std::vector<Kind>& kinds) {
    const std::uint64_t last = stack_.rbegin()->first;
    const auto is_usual = [](const Kind& kind) { return is_layer(kind[0]->second); };
    if (kinds.empty() || !std::all_of(kinds.begin(), kinds.end(), is_usual) || last > 2 * stack_.size() + 8 ||
        (!is_uniform(stack_) && !has_count(config_, last + 1)))
      return;
    // A list that starts at 1 or later may only leave out the layers of another kind.
    for (std::uint64_t number = stack_.begin()->first; number < last; ++number) {
      if (!stack_.contains(number) && !is_singled_out(config_, last + 1, number))
        odd_.absent_members.push_back(name(number));
    }
  }

  void find_absent_tensors(const Stack::value_type& lone, const std::vector<Kind>& kinds) {
    const StackMember& own = lone.second;
    const StackMember* usual = nullptr;
    for (const Kind& kind : kinds) {
      const StackMember& other = kind[0]->second;
      // A layer with tensors of its own is of another kind, on purpose.
      const bool holds_all =
          std::all_of(own.begin(), own.end(), [&](const auto& one) { return other.contains(one.first); });
      if (kind.size() > 1 && is_layer(other) && holds_all && (usual == nullptr || other.size() < usual->size()))
        usual = &other;
    }
    if (usual == nullptr || own.empty() || is_singled_out(config_, stack_.size(), lone.first)) return;
    for (const auto& [rest, shape] : *usual) {
      const bool is_first_norm =
          lone.first == 0 && has(lower_case(rest), "norm");  // the embedding's norm often does its job
      // The last layer may do without a whole branch, whose output nothing would use.
      const std::string branch = "." + std::string(first_segment(rest.substr(1))) + ".";
      const auto is_of_branch = [&](const auto& one) { return one.first.starts_with(branch); };
      const bool is_last_branch =
          lone.first == stack_.rbegin()->first && std::none_of(own.begin(), own.end(), is_of_branch);
      if (!own.contains(rest) && !is_first_norm && !is_last_branch)
        odd_.absent_tensors.push_back(name(lone.first, rest));
    }
  }

  void find_odd_shapes(const Kind& kind) {
    const StackMember& first = kind[0]->second;
    const bool is_first_usual = is_alike(first, kind[1]->second) || is_alike(first, kind.back()->second);
    const StackMember& usual = is_first_usual ? first : kind[1]->second;
    const auto is_unusual = [&](const Stack::value_type* member) { return !is_alike(usual, member->second); };
    if (!is_layer(usual) || std::count_if(kind.begin(), kind.end(), is_unusual) != 1) return;
    const auto& [number, outlier] = **std::find_if(kind.begin(), kind.end(), is_unusual);
    if (number == 0 || is_singled_out(config_, stack_.size(), number)) return;
    for (const auto& [rest, shape] : usual) {
      if (*outlier.at(rest) != *shape) odd_.odd_shapes.push_back(name(number, rest));
    }
  }

  const Json& config_;
  std::string_view prefix_;
  const Stack& stack_;
  OddLayers& odd_;
};

}  // namespace

OddLayers compare_siblings(const Layers& layers) {
  OddLayers odd;
  if (layers.stacks.empty()) return odd;
  for (const auto& [prefix, stack] : layers.stacks) StackComparison(*layers.settings, prefix, stack, odd).run();
  if (layers.are_counted) odd.absent_members.clear();
  if (const auto depth = find_wrong_depth(*layers.settings, layers.stacks))
    (depth->stored < depth->stated ? odd.too_few : odd.too_many) = depth->text();
  return odd;
}

}  // namespace ckpt_doctor::rules
