#include "analysis/weights/name_mapping.hpp"

#include <fmt/format.h>

#include <map>
#include <numeric>
#include <optional>
#include <unordered_map>
#include <unordered_set>

#include "model/names.hpp"

namespace ckpt_doctor {
namespace {

constexpr std::string_view number_letters = "ijkl";  // a name with more numbers is not mapped
constexpr std::size_t most_segments = 24;
constexpr std::size_t steps_for_a_pair = 8;  // of families; a step is the look-up of one tensor

using Words = std::vector<std::string_view>;
using Vocabulary = std::unordered_set<std::string_view>;

// Names that are equal but for their numbers.
struct Family {
  Strings pieces;  // of the text around the numbers
  Words words;
  Words anchors;  // for each number, the word just before it, if any
  std::map<Shape, std::size_t> members;

  // The word that says which tensor of a layer this is: q_proj in q_proj.weight, and A_log in mixer.A_log.
  [[nodiscard]] std::string_view leaf() const {
    return words.size() > 1 && is_one_of(words.back(), {"weight", "bias"}) ? words[words.size() - 2] : words.back();
  }
  [[nodiscard]] bool is_always_zero(std::size_t slot) const {
    return std::ranges::all_of(members, [&](const auto& member) { return member.first[slot] == 0; });
  }
  [[nodiscard]] std::string spelled(const Strings& numbers) const {
    std::string text = pieces[0];
    for (std::size_t slot = 0; slot < numbers.size(); ++slot) text += numbers[slot] + pieces[slot + 1];
    return text;
  }
};

Vocabulary segments_in(const std::vector<NamedShape>& tensors) {
  Vocabulary segments;
  for (const NamedShape& tensor : tensors) {
    for (const std::string_view segment : split(tensor.name, '.')) segments.insert(segment);
  }
  return segments;
}

// The digits of a segment that the other side has too, such as fc1, are a part of its word.
std::vector<Family> families_of(const std::vector<NamedShape>& tensors, const Vocabulary& other_side) {
  std::map<Strings, Family> families;
  for (std::size_t place = 0; place < tensors.size(); ++place) {
    const Words segments = split(tensors[place].name, '.');
    if (segments.size() > most_segments) continue;
    Family own{{""}};
    Shape numbers;
    std::string_view anchor;
    for (const std::string_view& segment : segments) {
      if (&segment != segments.data()) own.pieces.back() += '.';
      const std::string_view stem = segment.substr(0, segment.find_last_not_of("0123456789") + 1);
      const auto number =
          stem.empty() || !other_side.contains(segment) ? parse_number(segment.substr(stem.size())) : std::nullopt;
      const std::string_view word = number ? stem.substr(0, stem.find_last_not_of("_-") + 1) : segment;
      own.pieces.back() += number ? stem : segment;
      if (!word.empty()) anchor = own.words.emplace_back(word);
      if (!number) continue;
      numbers.push_back(*number);
      own.anchors.push_back(std::exchange(anchor, {}));
      own.pieces.emplace_back();
    }
    if (own.words.empty() || numbers.size() > number_letters.size()) continue;
    auto family = families.find(own.pieces);
    if (family == families.end()) family = families.emplace(own.pieces, own).first;
    family->second.members.emplace(std::move(numbers), place);
  }
  std::vector<Family> list;
  for (auto& [pieces, family] : families) list.push_back(std::move(family));
  return list;
}

Strings words_only_in(const Words& words, const Words& others) {
  Strings only(words.begin(), words.end());
  for (const std::string_view word : others) {
    if (const auto found = std::ranges::find(only, word); found != only.end()) only.erase(found);
  }
  return only;
}

std::size_t count_in_same_order(const Words& left, const Words& right) {
  std::vector<std::size_t> longest(right.size() + 1);
  for (const std::string_view word : left) {
    std::size_t diagonal = 0;
    for (std::size_t at = 1; at <= right.size(); ++at)
      diagonal =
          std::exchange(longest[at], word == right[at - 1] ? diagonal + 1 : std::max(longest[at], longest[at - 1]));
  }
  return longest.back();
}

// weight.absmax and bias are not the weight. A parameter that is no module's may have gained or lost `.weight`.
bool name_same_parameter(const Words& left, const Words& right) {
  const auto adds_weight = [](const Words& longer, const Words& shorter) {
    return longer.size() > 1 && longer.back() == "weight" && longer[longer.size() - 2] == shorter.back();
  };
  return left.back() == right.back() || adds_weight(left, right) || adds_weight(right, left) ||
         std::is_permutation(left.begin(), left.end(), right.begin(), right.end());
}

class PatternSearch {
 public:
  PatternSearch(const std::vector<NamedShape>& stored, const std::vector<NamedShape>& wanted)
      : stored_(stored),
        wanted_(wanted),
        sources_(families_of(stored, segments_in(wanted))),
        targets_(families_of(wanted, segments_in(stored))) {}

  std::vector<NamePattern> run() && {
    std::unordered_map<std::string_view, std::vector<const Family*>> by_leaf;
    std::unordered_map<std::string_view, std::vector<const Family*>> by_inner_word;
    for (const Family& target : targets_) {
      by_leaf[target.leaf()].push_back(&target);
      for (const std::string_view word : Vocabulary(target.words.begin(), target.words.end())) {
        if (word != target.leaf()) by_inner_word[word].push_back(&target);
      }
    }
    for (const Family& source : sources_) {
      std::vector<const Family*> near = by_inner_word[source.leaf()];
      for (const std::string_view word : source.words)
        near.insert(near.end(), by_leaf[word].begin(), by_leaf[word].end());
      std::ranges::sort(near);
      near.erase(std::unique(near.begin(), near.end()), near.end());
      for (const Family* target : near) {
        if ((steps_ += steps_for_a_pair) > most_steps_) return {};
        consider(source, *target);
      }
    }
    return choose();
  }

 private:
  // For each number of the wanted name, which of the stored name's it is. Past the end of either stands a 0.
  using Order = std::vector<std::size_t>;
  using Pairs = decltype(NamePattern::pairs);

  // Empty unless the shapes agree, and all numbers of one family are in the other. Layers counted from 1 are not.
  Pairs pairs_under(const Family& source, const Family& target, const Order& order) {
    for (std::size_t slot = 0; slot < order.size(); ++slot) {
      if (slot >= target.anchors.size() && !source.is_always_zero(order[slot])) return {};
      if (order[slot] >= source.anchors.size() && !target.is_always_zero(slot)) return {};
    }
    Pairs pairs;
    Shape numbers(target.anchors.size());
    steps_ += source.members.size();
    for (const auto& [own, place] : source.members) {
      for (std::size_t slot = 0; slot < numbers.size(); ++slot)
        numbers[slot] = order[slot] < own.size() ? own[order[slot]] : 0;
      const auto found = target.members.find(numbers);
      if (found == target.members.end()) continue;
      const Shape* have = stored_[place].shape;
      const Shape* want = wanted_[found->second].shape;
      if (have != nullptr && want != nullptr && *have != *want) return {};
      pairs.emplace_back(place, found->second);
    }
    return pairs.size() == std::min(source.members.size(), target.members.size()) ? pairs : Pairs();
  }

  // The number after `layers` stays after `layers`, even where there are as many experts as layers.
  static std::vector<Order> likeliest_orders(const Family& source, const Family& target) {
    Order order(std::max(source.anchors.size(), target.anchors.size()));
    std::iota(order.begin(), order.end(), 0);
    std::map<std::size_t, std::vector<Order>> by_kept_anchors;
    do {
      std::size_t kept = 0;
      for (std::size_t slot = 0; slot < target.anchors.size(); ++slot) {
        const std::string_view anchor = target.anchors[slot];
        if (!anchor.empty() && order[slot] < source.anchors.size() && source.anchors[order[slot]] == anchor) ++kept;
      }
      by_kept_anchors[kept].push_back(order);
    } while (std::next_permutation(order.begin(), order.end()));
    return by_kept_anchors.rbegin()->second;
  }

  void consider(const Family& source, const Family& target) {
    if (!name_same_parameter(source.words, target.words)) return;
    NamePattern pattern{.dropped = words_only_in(source.words, target.words),
                        .inserted = words_only_in(target.words, source.words),
                        .guesses_numbers = source.anchors.size() != target.anchors.size()};
    // With another word in its place, the leaf would be replaced: attention.wq is not attention.
    if (source.leaf() != target.leaf() && !pattern.dropped.empty() && !pattern.inserted.empty()) return;
    for (const Order& order : likeliest_orders(source, target)) {
      Pairs pairs = pairs_under(source, target, order);
      if (pairs.empty()) continue;
      if (!pattern.pairs.empty()) {
        pattern.guesses_numbers = pattern.guesses_numbers || pairs != pattern.pairs;
        continue;
      }
      pattern.pairs = std::move(pairs);
      Strings own(source.anchors.size(), "0");
      Strings other(target.anchors.size(), "0");
      for (std::size_t slot = 0; slot < other.size(); ++slot) {
        if (order[slot] < own.size()) other[slot] = own[order[slot]] = fmt::format("{{{}}}", number_letters[slot]);
      }
      pattern.stored = source.spelled(own);
      pattern.wanted = target.spelled(other);
    }
    if (pattern.pairs.empty()) return;
    const std::size_t shared = source.words.size() - pattern.dropped.size();
    const std::size_t changes = pattern.dropped.size() + pattern.inserted.size();
    const std::size_t moves = shared - count_in_same_order(source.words, target.words);
    const bool replaces = !pattern.dropped.empty() && !pattern.inserted.empty();
    by_cost_[{replaces, changes, moves}].push_back(std::move(pattern));
  }

  // The smallest changes go first. Of two that are equally small and want one tensor, each is the other's rival.
  std::vector<NamePattern> choose() {
    std::vector<NamePattern> chosen;
    std::vector<std::optional<std::size_t>> giver(stored_.size());  // the place in `chosen` that has each tensor
    std::vector<std::optional<std::size_t>> taker(wanted_.size());
    for (auto& [cost, patterns] : by_cost_) {
      const std::size_t first = chosen.size();
      for (NamePattern& pattern : patterns) {
        const auto clash = std::ranges::find_if(
            pattern.pairs, [&](const auto& pair) { return giver[pair.first] || taker[pair.second]; });
        if (clash == pattern.pairs.end()) {
          for (const auto& [from, to] : pattern.pairs) giver[from] = taker[to] = chosen.size();
          chosen.push_back(std::move(pattern));
          continue;
        }
        const std::optional<std::size_t> by_source = giver[clash->first];
        const std::optional<std::size_t> by_target = taker[clash->second];
        if (by_source.value_or(first) < first || by_target.value_or(first) < first) continue;
        if (by_source) chosen[*by_source].rival = pattern.wanted;
        if (by_target) chosen[*by_target].rival = pattern.stored;
      }
    }
    return chosen;
  }

  const std::vector<NamedShape>& stored_;
  const std::vector<NamedShape>& wanted_;
  std::vector<Family> sources_;
  std::vector<Family> targets_;
  std::map<std::tuple<bool, std::size_t, std::size_t>, std::vector<NamePattern>> by_cost_;
  std::size_t steps_ = 0;
  std::size_t most_steps_ = 800'000 + 16 * stored_.size();
};

// With `*` for the segments that end both, or else for the leaf, so that the patterns of a layer's tensors read alike.
std::string shortened(const NamePattern& pattern) {
  const auto [stored, wanted] = differing_starts(pattern.stored, pattern.wanted);
  const std::string_view rest = std::string_view(pattern.stored).substr(stored.size());
  if (has(rest, ".")) {
    const std::string_view kept = first_segment(rest);
    // After a start that differs in both, the next segment adds nothing.
    const bool needs_next =
        !stored.empty() && !wanted.empty() && (stored.starts_with(wanted) || wanted.starts_with(stored));
    return needs_next ? fmt::format("{}{}.* -> {}{}.*", stored, kept, wanted, kept)
                      : fmt::format("{}* -> {}*", stored, wanted);
  }
  const std::string leaf = fmt::format(".{}.", last_segment(owner_of(pattern.wanted)));
  const auto starred = [&](std::string name) { return name.replace(name.rfind(leaf), leaf.size(), ".*."); };
  return has(pattern.stored, leaf) && has(pattern.wanted, leaf)
             ? fmt::format("{} -> {}", starred(pattern.stored), starred(pattern.wanted))
             : fmt::format("{} -> {}", pattern.stored, pattern.wanted);
}

}  // namespace

std::vector<NamePattern> find_name_patterns(const std::vector<NamedShape>& stored,
                                            const std::vector<NamedShape>& wanted) {
  return PatternSearch(stored, wanted).run();
}

Strings describe_patterns(const std::vector<NamePattern>& patterns) {
  std::map<std::string, std::size_t> counts;
  for (const NamePattern& pattern : patterns) counts[shortened(pattern)] += pattern.pairs.size();
  Strings lines = transformed(counts, [](const auto& entry) { return entry.first; });
  std::ranges::stable_sort(lines, std::greater(), [&](const std::string& line) { return counts.at(line); });
  return lines;
}

std::pair<std::string_view, std::string_view> differing_starts(std::string_view left, std::string_view right) {
  std::size_t shared = 0;
  for (std::size_t size = 1; size <= std::min(left.size(), right.size()); ++size) {
    if (left[left.size() - size] != right[right.size() - size]) break;
    const auto begins_segment = [&](std::string_view name) {
      return size == name.size() || name[name.size() - size - 1] == '.';
    };
    if (begins_segment(left) && begins_segment(right)) shared = size;
  }
  return {left.substr(0, left.size() - shared), right.substr(0, right.size() - shared)};
}

}  // namespace ckpt_doctor
