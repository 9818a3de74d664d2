#pragma once

#include <algorithm>
#include <cstdint>
#include <initializer_list>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace ckpt_doctor {

using Strings = std::vector<std::string>;

inline bool has(std::string_view text, std::string_view part) { return text.find(part) != std::string_view::npos; }

inline bool is_one_of(std::string_view text, std::initializer_list<std::string_view> choices) {
  return std::find(choices.begin(), choices.end(), text) != choices.end();
}

template <typename Range, typename Item>
bool contains(const Range& range, const Item& item) {
  return std::find(range.begin(), range.end(), item) != range.end();
}

std::vector<std::string_view> split(std::string_view text, char separator);
std::string join(const Strings& parts, std::string_view separator);
std::string_view trim(std::string_view text);
std::string lower_case(std::string_view text);

// The value of a text that holds nothing but decimal digits.
std::optional<std::uint64_t> parse_number(std::string_view digits);

// `*` matches any run of characters, and `#` a run of digits.
bool matches_glob(std::string_view pattern, std::string_view text);

// Orders "rank_2" before "rank_10".
bool natural_less(std::string_view left, std::string_view right);

// The candidate that `word` is probably a typo of.
std::optional<std::string> nearest(std::string_view word, const Strings& candidates);

std::string with_commas(std::uint64_t number);
std::string count_of(std::uint64_t count, std::string_view noun);  // "1 shard", "3 shards"
std::string human_size(std::uint64_t bytes);                       // "13.5 GB"
std::string listing(const Strings& items, std::size_t most = 4);   // "a, b and 7 more"
std::string shell_quote(std::string_view word);

bool is_utf8(std::string_view text);

// Spells out control characters, text direction overrides and bytes that are not UTF-8.
std::string printable(std::string_view text);

}  // namespace ckpt_doctor
