#include "analysis/lora/pattern_list.hpp"

#include <map>
#include <numeric>

namespace ckpt_doctor::lora {
namespace {

constexpr std::size_t longest_clue = 200;

// The start of a plain group, a count, a simple set, a common escape, or one other character.
constexpr std::string_view known_syntax = R"(\((?:\?:|(?![?*]))|\{\d+,?\d*\}|\[\^?[\w.|-]+\]|\\[dwsDWSb._-]|[^\\(\[{])";

// As a regular expression, in which a dot stands for any character.
bool ends_like(std::string_view path, std::string_view key) {
  if (key.size() > path.size() || (key.size() < path.size() && path[path.size() - key.size() - 1] != '.')) return false;
  return std::equal(key.rbegin(), key.rend(), path.rbegin(),
                    [](char one, char other) { return one == '.' || one == other; });
}

// The runs of plain text outside a key's groups. None when it has an alternative there, or other than known syntax.
Strings required_texts(std::string_view key, Regex& token) {
  Strings texts(1);
  for (std::size_t at = 0, depth = 0; at < key.size();) {
    const std::string_view next = token.find(key, at).value_or("");
    if (next.data() != key.data() + at || (depth == 0 && (next == "|" || next == ")"))) return {};
    at += next.size();
    if (next[0] == '(') ++depth;
    if (next[0] == ')') --depth;
    const bool is_escaped = next[0] == '\\' && has("._-", next.substr(1));
    if (depth == 0 && (is_escaped || !has("\\)[{^$*+?", next.substr(0, 1)))) {
      if (texts.back().size() == longest_clue) texts.emplace_back();
      texts.back() += next.back();
    } else if (!texts.back().empty()) {
      if (has("{*+?", next.substr(0, 1))) texts.back().pop_back();
      texts.emplace_back();
    }
  }
  std::erase(texts, "");
  return texts;
}

}  // namespace

PatternList::PatternList(const Strings& keys) {
  if (keys.empty()) return;
  Regex token{known_syntax};
  std::vector<Strings> texts;
  std::map<std::string, std::size_t> uses;
  for (const std::string& key : keys) {
    std::optional<Regex>& regex = patterns_.emplace_back(Pattern{key, std::nullopt}).regex;
    if (key.find_first_of("\\^$*+?()[]{}|") != std::string::npos) regex.emplace("(.*\\.)?(" + key + ")");
    const bool is_valid = !regex || regex->matches("").has_value();
    for (const std::string& text : texts.emplace_back(is_valid ? required_texts(key, token) : Strings())) ++uses[text];
  }
  for (std::size_t pattern = 0; pattern < keys.size(); ++pattern) {
    const auto rarest = std::ranges::min_element(texts[pattern], {}, [&](const std::string& text) {
      return std::pair(uses.at(text), longest_clue - text.size());
    });
    if (rarest == texts[pattern].end()) {
      without_clue_.push_back(pattern);
    } else {
      clues_.push_back({*rarest, pattern});
    }
  }
  std::ranges::sort(clues_, {}, &Clue::text);
}

// Adds the clues that `text` starts with, of those whose first `depth` bytes fit. False when out of steps.
bool PatternList::follow(std::span<const Clue> clues, std::string_view text, std::size_t depth, Search& search) {
  for (; !clues.empty(); clues = clues.subspan(1)) {
    if (search.steps_left-- == 0) return false;
    if (clues[0].text.size() > depth) break;
    search.candidates.push_back(clues[0].pattern);
  }
  if (clues.empty() || depth == text.size()) return true;
  const auto follow_with = [&](char byte) {
    const auto order = [&](const Clue& clue) { return clue.text.compare(depth, 1, &byte, 1); };
    const auto first = std::ranges::partition_point(clues, [&](const Clue& clue) { return order(clue) < 0; });
    const auto end = std::partition_point(first, clues.end(), [&](const Clue& clue) { return order(clue) == 0; });
    return follow({first, end}, text, depth + 1, search);
  };
  return follow_with('.') && (text[depth] == '.' || follow_with(text[depth]));
}

PatternList::Match PatternList::find(std::string_view path) {
  // Clues that are mostly dots could take longer to follow than all patterns take to try.
  Search search{without_clue_, patterns_.size() + 4 * path.size()};
  for (std::size_t start = 0; start < path.size() && !clues_.empty(); ++start) {
    if (follow(clues_, path.substr(start), 0, search)) continue;
    search.candidates.resize(patterns_.size());
    std::iota(search.candidates.begin(), search.candidates.end(), 0);
    break;
  }
  std::ranges::sort(search.candidates);
  Match match;
  for (const std::size_t candidate : search.candidates) {
    Pattern& pattern = patterns_[candidate];
    const std::optional<bool> result = pattern.regex ? pattern.regex->matches(path) : ends_like(path, pattern.key);
    if (result == true) return {candidate, match.is_doubtful};
    match.is_doubtful |= !result;
  }
  return match;
}

}  // namespace ckpt_doctor::lora
