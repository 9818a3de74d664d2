#include "base/unicode.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <boost/locale/encoding_utf.hpp>
#include <cstring>

namespace ckpt_doctor {
namespace {

namespace utf = boost::locale::utf;

bool is_invalid(utf::code_point point) { return point == utf::illegal || point == utf::incomplete; }

bool steers_display(utf::code_point point) {
  return point < 0x20 || (point >= 0x7f && point < 0xa0) || (point >= 0x2028 && point <= 0x202e) ||
         (point >= 0x2066 && point <= 0x2069);
}

// CI runners obey `::error::` at the start of a line, after any blanks, and `##[error]` or `##vso[` anywhere in it.
bool starts_ci_command(std::string_view text, std::size_t at) {
  const std::string_view rest = text.substr(at);
  if (rest.starts_with("##[") || rest.starts_with("##vso[")) return true;
  const auto is_visible = [](char letter) { return letter > ' ' && letter < '\x7f'; };
  return rest.starts_with("::") && std::none_of(text.begin(), text.begin() + at, is_visible);
}

std::optional<std::string> utf16_to_utf8(std::string_view bytes, bool is_big_endian) {
  if (bytes.size() % 2 != 0) return std::nullopt;
  std::u16string units(bytes.size() / 2, u'\0');
  std::memcpy(units.data(), bytes.data(), bytes.size());
  if (is_big_endian) {
    for (char16_t& unit : units) unit = __builtin_bswap16(unit);
  }
  try {
    return boost::locale::conv::utf_to_utf<char>(units, boost::locale::conv::stop);
  } catch (const boost::locale::conv::conversion_error&) {
    return std::nullopt;
  }
}

}  // namespace

DecodedText decode_text(const Bytes& raw) {
  const std::string_view bytes = raw.view();
  if (bytes.starts_with(utf8_mark))
    return {Bytes(std::string(bytes.substr(utf8_mark.size()))), "UTF-8 with a byte order mark"};
  if (bytes.size() < 2) return {raw, ""};
  const bool is_big_endian = bytes.starts_with("\xFE\xFF") || (bytes[0] == '\0' && bytes[1] != '\0');
  const bool is_little_endian = bytes.starts_with("\xFF\xFE") || (bytes[0] != '\0' && bytes[1] == '\0');
  auto text = is_big_endian || is_little_endian ? utf16_to_utf8(bytes, is_big_endian) : std::nullopt;
  if (!text) return {raw, ""};
  if (text->starts_with(utf8_mark)) text->erase(0, utf8_mark.size());
  return {Bytes(std::move(*text)), "UTF-16"};
}

bool is_utf8(std::string_view text) {
  const char* const end = text.data() + text.size();
  for (const char* next = text.data(); next != end;) {
    if (is_invalid(utf::utf_traits<char>::decode(next, end))) return false;
  }
  return true;
}

std::string printable(std::string_view text) {
  std::string shown;
  const char* const end = text.data() + text.size();
  for (const char* next = text.data(); next != end;) {
    const char* const start = next;
    const utf::code_point point = utf::utf_traits<char>::decode(next, end);
    if (is_invalid(point)) {
      shown += fmt::format("\\x{:02x}", static_cast<unsigned char>(*start));
      next = start + 1;
    } else if (steers_display(point) || starts_ci_command(text, static_cast<std::size_t>(start - text.data()))) {
      shown += point < 0x80 ? fmt::format("\\x{:02x}", point) : fmt::format("\\u{:04x}", point);
    } else {
      shown.append(start, next);
    }
  }
  return shown;
}

}  // namespace ckpt_doctor
