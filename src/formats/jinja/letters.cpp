#include "formats/jinja/letters.hpp"

#include <boost/locale/utf.hpp>

namespace ckpt_doctor::jinja {
namespace {

bool continues_letter(char byte) { return boost::locale::utf::utf_traits<char>::is_trail(byte); }

}  // namespace

std::string_view first_letter(std::string_view text) {
  std::size_t size = 1;
  while (size < text.size() && continues_letter(text[size])) ++size;
  return text.substr(0, size);
}

std::string_view last_letter(std::string_view text) {
  std::size_t start = text.empty() ? 0 : text.size() - 1;
  while (start > 0 && continues_letter(text[start])) --start;
  return text.substr(start);
}

std::vector<std::string_view> letters_of(std::string_view text) {
  std::vector<std::string_view> letters;
  for (; !text.empty(); text.remove_prefix(letters.back().size())) letters.push_back(first_letter(text));
  return letters;
}

std::uint32_t code_of(std::string_view letter) {
  const auto* start = letter.begin();
  return boost::locale::utf::utf_traits<char>::decode(start, letter.end());
}

bool is_space(std::string_view letter) {
  const std::uint32_t code = code_of(letter);
  return (code >= '\t' && code <= '\r') || (code >= 0x1C && code <= ' ') || code == 0x85 || code == 0xA0 ||
         code == 0x1680 || (code >= 0x2000 && code <= 0x200A) || code == 0x2028 || code == 0x2029 || code == 0x202F ||
         code == 0x205F || code == 0x3000;
}

std::string_view without_leading_space(std::string_view text) {
  while (is_space(first_letter(text))) text.remove_prefix(first_letter(text).size());
  return text;
}

std::string_view without_trailing_space(std::string_view text) {
  while (is_space(last_letter(text))) text.remove_suffix(last_letter(text).size());
  return text;
}

}  // namespace ckpt_doctor::jinja
