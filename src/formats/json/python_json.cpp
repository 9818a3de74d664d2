#include "formats/json/python_json.hpp"

#include <array>
#include <cmath>
#include <cstdlib>

#include "base/text.hpp"

namespace ckpt_doctor::json {
namespace {

// 1 for the escape of a leading surrogate at `at`, 2 for that of a trailing one, else 0.
int surrogate_half(std::string_view text, std::size_t at) {
  if (at + 6 > text.size() || !is_one_of(text.substr(at, 3), {"\\ud", "\\uD"})) return 0;
  if (text.substr(at + 4, 2).find_first_not_of("0123456789abcdefABCDEF") != std::string_view::npos) return 0;
  if (has("89abAB", text.substr(at + 3, 1))) return 1;
  return has("cdefCDEF", text.substr(at + 3, 1)) ? 2 : 0;
}

// A stand-in must not join its neighbours into a number that Python would refuse, as in -NaN or NaN5.
bool stands_alone(std::string_view text, std::size_t at, std::string_view word) {
  const std::string_view before = at > 0 ? text.substr(at - 1, 1) : "";
  return text.substr(at).starts_with(word) && has(",]} \t\r\n", text.substr(at + word.size(), 1)) &&
         (has("[,: \t\r\n", before) || (before == "-" && word == "Infinity"));
}

constexpr auto is_in_number = [](char letter) {
  return (letter >= '0' && letter <= '9') || letter == '.' || letter == 'e' || letter == 'E' || letter == '+' ||
         letter == '-';
};

// Python reads 2e308 as infinity, and an integer of any length, where nlohmann refuses both. A malformed number stays
// so.
std::optional<std::string> within_range(std::string_view number) {
  constexpr std::size_t most_digits = 308;
  const auto is_exponent = [](char letter) { return letter == 'e' || letter == 'E'; };
  if (number.size() <= most_digits && std::none_of(number.begin(), number.end(), is_exponent)) return std::nullopt;
  std::string spelled(number);
  char* end = nullptr;
  const bool overflows = std::isinf(std::strtod(spelled.c_str(), &end)) && end == spelled.c_str() + spelled.size();
  const bool has_leading_zero = number[0] == '0' && number[1] >= '0' && number[1] <= '9';
  if (!overflows || has_leading_zero || number.ends_with('.') || has(number, ".e") || has(number, ".E"))
    return std::nullopt;
  spelled = "1e308";
  spelled.resize(number.size(), ' ');
  return spelled;
}

}  // namespace

std::optional<std::string> made_strict(std::string_view text) {
  constexpr std::array<std::array<std::string_view, 2>, 2> stand_ins{{{"NaN", "0.0"}, {"Infinity", "1.0e+308"}}};
  std::optional<std::string> strict;
  const auto replace = [&](std::size_t at, std::string_view stand_in) {
    (strict ? *strict : strict.emplace(text)).replace(at, stand_in.size(), stand_in);
  };
  bool is_in_string = false;
  for (std::size_t at = 0; at < text.size(); ++at) {
    if (text[at] == '"') {
      is_in_string = !is_in_string;
    } else if (is_in_string && text[at] == '\\') {
      const int half = surrogate_half(text, at);
      const bool is_pair = half == 1 && surrogate_half(text, at + 6) == 2;
      if (half != 0 && !is_pair) replace(at, "\\ufffd");
      at += is_pair ? 7 : 1;
    } else if (!is_in_string && (text[at] == 'N' || text[at] == 'I')) {
      for (const auto& [word, number] : stand_ins) {
        if (stands_alone(text, at, word)) replace(at, number);
      }
    } else if (!is_in_string && text[at] >= '0' && text[at] <= '9') {
      const std::string_view number(text.begin() + at, std::find_if_not(text.begin() + at, text.end(), is_in_number));
      if (const auto stand_in = within_range(number)) replace(at, *stand_in);
      at += number.size() - 1;
    }
  }
  return strict;
}

}  // namespace ckpt_doctor::json
