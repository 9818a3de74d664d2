#pragma once

#include <algorithm>
#include <cstdint>
#include <functional>
#include <initializer_list>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace ckpt_doctor {

using Strings = std::vector<std::string>;

// What `convert`, a function or a member, gives for each item.
template <typename Range, typename Convert>
auto transformed(const Range& items, Convert convert) {
  std::vector<std::decay_t<decltype(std::invoke(convert, *items.begin()))>> results;
  for (const auto& item : items) results.push_back(std::invoke(convert, item));
  return results;
}

inline bool has(std::string_view text, std::string_view part) { return text.find(part) != std::string_view::npos; }

inline bool is_one_of(std::string_view text, std::initializer_list<std::string_view> choices) {
  return std::find(choices.begin(), choices.end(), text) != choices.end();
}

template <typename Range, typename Item>
bool contains(const Range& range, const Item& item) {
  return std::find(range.begin(), range.end(), item) != range.end();
}

template <typename Item, typename Predicate>
std::vector<Item> filtered(const std::vector<Item>& items, Predicate is_kept) {
  std::vector<Item> kept;
  std::copy_if(items.begin(), items.end(), std::back_inserter(kept), is_kept);
  return kept;
}

std::vector<std::string_view> split(std::string_view text, char separator);
std::string join(const Strings& parts, std::string_view separator);
std::string_view trim(std::string_view text);
std::string lower_case(std::string_view text);

// Removes the first line from `text`, and returns it without its LF or CRLF.
std::string_view take_line(std::string_view& text);

// The value of a text that holds nothing but decimal digits.
std::optional<std::uint64_t> parse_number(std::string_view digits);

// The bytes in "5GB", "1.5 GiB" or "4096".
std::optional<std::uint64_t> parse_size(std::string_view text);

// Writes the bytes that `is_special` picks as %XX.
std::string percent_encoded(std::string_view text, bool (*is_special)(char));

// `*` matches any run of bytes, `?` any one, `#` a run of digits, and `[0-3]` one of a set, or that very text.
bool matches_glob(std::string_view pattern, std::string_view text);

// Orders "rank_2" before "rank_10".
bool natural_less(std::string_view left, std::string_view right);

}  // namespace ckpt_doctor
