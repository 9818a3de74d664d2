#include "base/text.hpp"

#include <fmt/core.h>
#include <fnmatch.h>

#include <charconv>

namespace ckpt_doctor {
namespace {

bool is_digit(char letter) { return letter >= '0' && letter <= '9'; }

std::string_view leading_digits(std::string_view text) {
  return {text.begin(), std::find_if_not(text.begin(), text.end(), [](char letter) { return is_digit(letter); })};
}

// The length of the `[a-z]` that begins the pattern, if the letter is in it; otherwise 0.
std::size_t size_of_matching_set(std::string_view pattern, char letter) {
  const std::size_t end = pattern.find(']', 2);
  if (end == std::string_view::npos) return 0;
  return ::fnmatch(std::string(pattern.substr(0, end + 1)).c_str(), std::string(1, letter).c_str(), 0) == 0 ? end + 1
                                                                                                            : 0;
}

}  // namespace

std::vector<std::string_view> split(std::string_view text, char separator) {
  std::vector<std::string_view> parts;
  for (std::size_t end = text.find(separator); end != std::string_view::npos; end = text.find(separator)) {
    parts.push_back(text.substr(0, end));
    text.remove_prefix(end + 1);
  }
  parts.push_back(text);
  return parts;
}

std::string join(const Strings& parts, std::string_view separator) {
  std::string joined;
  for (const std::string& part : parts) {
    if (&part != parts.data()) joined += separator;
    joined += part;
  }
  return joined;
}

std::string_view trim(std::string_view text) {
  constexpr std::string_view blanks = " \t\r\n";
  const std::size_t first = text.find_first_not_of(blanks);
  return first == std::string_view::npos ? "" : text.substr(first, text.find_last_not_of(blanks) - first + 1);
}

std::string_view take_line(std::string_view& text) {
  std::string_view line = text.substr(0, text.find('\n'));
  text.remove_prefix(std::min(line.size() + 1, text.size()));
  if (line.ends_with('\r')) line.remove_suffix(1);
  return line;
}

std::string lower_case(std::string_view text) {
  std::string lowered(text);
  for (char& letter : lowered) {
    if (letter >= 'A' && letter <= 'Z') letter = static_cast<char>(letter - 'A' + 'a');
  }
  return lowered;
}

std::optional<std::uint64_t> parse_number(std::string_view digits) {
  std::uint64_t number = 0;
  const char* last = digits.data() + digits.size();
  const auto [end, error] = std::from_chars(digits.data(), last, number);
  if (error != std::errc() || end != last) return std::nullopt;
  return number;
}

std::optional<std::uint64_t> parse_size(std::string_view text) {
  const std::string_view number = text.substr(0, text.find_first_not_of("0123456789."));
  const std::string unit = lower_case(trim(text.substr(number.size())));
  const std::size_t power = unit.empty() ? 0 : std::string_view("kmgt").find(unit[0]) + 1;
  const std::string_view ending = std::string_view(unit).substr(power > 0 ? 1 : 0);
  const auto parts = split(number, '.');
  const auto whole = parse_number(parts[0]);
  const auto fraction = parts.size() == 2 ? parse_number(parts[1]) : std::nullopt;
  const bool has_fraction = parts.size() > 1;
  if (!whole || (has_fraction && (!fraction || power == 0 || parts[1].size() > 6)) ||
      !(is_one_of(ending, {"", "b"}) || (ending == "ib" && power > 0)))
    return std::nullopt;
  std::uint64_t scale = 1;
  for (std::size_t step = 0; step < power; ++step) scale *= ending == "ib" ? 1024U : 1000U;
  if (*whole >= UINT64_MAX / scale) return std::nullopt;
  std::uint64_t rest = fraction.value_or(0) * scale;
  for (std::size_t digit = 0; has_fraction && digit < parts[1].size(); ++digit) rest /= 10;
  return *whole * scale + rest;
}

std::string percent_encoded(std::string_view text, bool (*is_special)(char)) {
  std::string encoded;
  for (const char letter : text)
    encoded += is_special(letter) ? fmt::format("%{:02X}", static_cast<unsigned char>(letter)) : std::string(1, letter);
  return encoded;
}

bool matches_glob(std::string_view pattern, std::string_view text) {
  // Most patterns are a star and an extension, and most names fail on their last letter.
  const char last = pattern.empty() ? '*' : pattern.back();
  if (last != '*' && last != '?' && last != '#' && last != ']' && !text.ends_with(last)) return false;
  std::size_t in_pattern = 0;
  std::size_t in_text = 0;
  std::optional<std::size_t> after_star;
  std::size_t star_reach = 0;
  while (in_text < text.size()) {
    const char wanted = in_pattern < pattern.size() ? pattern[in_pattern] : '\0';
    if (wanted == '*') {
      after_star = ++in_pattern;
      star_reach = in_text;
    } else if (wanted == '#' && is_digit(text[in_text])) {
      in_text += leading_digits(text.substr(in_text)).size();
      ++in_pattern;
    } else if (in_pattern < pattern.size() && (wanted == text[in_text] || wanted == '?')) {
      ++in_pattern;
      ++in_text;
    } else if (const std::size_t size =
                   wanted == '[' ? size_of_matching_set(pattern.substr(in_pattern), text[in_text]) : 0) {
      in_pattern += size;
      ++in_text;
    } else if (after_star) {
      in_pattern = *after_star;
      in_text = ++star_reach;
    } else {
      return false;
    }
  }
  return pattern.find_first_not_of('*', in_pattern) == std::string_view::npos;
}

bool natural_less(std::string_view left, std::string_view right) {
  while (!left.empty() && !right.empty()) {
    std::size_t step = 1;
    if (is_digit(left[0]) && is_digit(right[0])) {
      const std::string_view left_digits = leading_digits(left);
      const std::string_view right_digits = leading_digits(right);
      if (left_digits.size() != right_digits.size()) return left_digits.size() < right_digits.size();
      if (left_digits != right_digits) return left_digits < right_digits;
      step = left_digits.size();
    } else if (left[0] != right[0]) {
      return left[0] < right[0];
    }
    left.remove_prefix(step);
    right.remove_prefix(step);
  }
  return left.size() < right.size();
}

}  // namespace ckpt_doctor
