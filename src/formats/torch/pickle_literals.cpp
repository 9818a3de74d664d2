#include "formats/torch/pickle_literals.hpp"

#include <boost/locale/utf.hpp>
#include <charconv>
#include <iterator>

#include "base/error.hpp"
#include "base/text.hpp"

namespace ckpt_doctor::pickle {
namespace {

// Reads from `least` to `most` digits off the front of `text`.
std::uint32_t take_digits(std::string_view& text, int base, std::size_t least, std::size_t most) {
  std::uint32_t number = 0;
  const char* end = std::from_chars(text.data(), text.data() + std::min(most, text.size()), number, base).ptr;
  const auto count = static_cast<std::size_t>(end - text.data());
  if (count < least) malformed("has a broken escape in a pickled string");
  text.remove_prefix(count);
  return number;
}

char take_letter(std::string_view& text) {
  const char letter = text.front();
  text.remove_prefix(1);
  return letter;
}

}  // namespace

std::optional<std::int64_t> decode_decimal(std::string_view line) {
  line = trim(line);
  if (line.ends_with('L')) line.remove_suffix(1);
  if (line.starts_with('+')) line.remove_prefix(1);
  std::int64_t number = 0;
  const auto [end, error] = std::from_chars(line.data(), line.data() + line.size(), number);
  if (line.empty() || end != line.data() + line.size()) malformed("has a pickled integer that is not a number");
  return error == std::errc() ? std::optional(number) : std::nullopt;
}

std::optional<std::int64_t> decode_twos_complement(std::string_view bytes) {
  if (bytes.size() > sizeof(std::int64_t)) return std::nullopt;
  const bool is_negative = !bytes.empty() && (static_cast<unsigned char>(bytes.back()) & 0x80U) != 0;
  std::uint64_t bits = is_negative ? ~std::uint64_t{0} : 0;
  for (auto byte = bytes.rbegin(); byte != bytes.rend(); ++byte) bits = bits << 8U | static_cast<unsigned char>(*byte);
  return static_cast<std::int64_t>(bits);
}

std::string decode_quoted_string(std::string_view line) {
  if (line.size() < 2 || line.front() != line.back() || !has("'\"", line.substr(0, 1))) {
    malformed("has a pickled string without quotes");
  }
  constexpr std::string_view escapes = "\\'\"abfnrtv";
  constexpr std::string_view meanings = "\\'\"\a\b\f\n\r\t\v";
  std::string text;
  for (std::string_view rest = line.substr(1, line.size() - 2); !rest.empty();) {
    char letter = take_letter(rest);
    if (letter == '\\' && !rest.empty()) {
      if (rest.front() == 'x') {
        take_letter(rest);
        letter = static_cast<char>(take_digits(rest, 16, 2, 2));
      } else if (rest.front() >= '0' && rest.front() <= '7') {
        letter = static_cast<char>(take_digits(rest, 8, 1, 3));
      } else if (has(escapes, rest.substr(0, 1))) {
        letter = meanings[escapes.find(take_letter(rest))];
      }
    }
    text += letter;
  }
  return text;
}

std::string decode_escaped_string(std::string_view line) {
  std::string text;
  while (!line.empty()) {
    std::uint32_t point = static_cast<unsigned char>(take_letter(line));
    if (point == '\\' && line.starts_with('\\')) {
      text += take_letter(line);  // a doubled backslash stays, and starts no escape
    } else if (point == '\\' && (line.starts_with('u') || line.starts_with('U'))) {
      const std::size_t width = take_letter(line) == 'u' ? 4 : 8;
      point = take_digits(line, 16, width, width);
      if (point > 0x10FFFF) malformed("has a broken escape in a pickled string");
    }
    boost::locale::utf::utf_traits<char>::encode(point, std::back_inserter(text));
  }
  return text;
}

}  // namespace ckpt_doctor::pickle
