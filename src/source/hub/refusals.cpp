#include "source/hub/refusals.hpp"

#include "base/text.hpp"
#include "base/unicode.hpp"

namespace ckpt_doctor::hub_refusals {
namespace {

// The bytes of the character that starts a text; 0 for a control character, or for what is not UTF-8.
std::size_t size_of_character(std::string_view text) {
  if (static_cast<unsigned char>(text[0]) < 0x20 && !has("\a\b\t\n\v\f\r\x0E", text.substr(0, 1))) return 0;
  for (std::size_t size = 1; size <= 4; ++size) {
    if (is_utf8(text.substr(0, size))) return size;
  }
  return 0;
}

}  // namespace

bool is_binary(std::string_view sample) {
  using std::string_view_literals::operator""sv;
  for (const std::string_view mark : {utf8_mark, "\xFE\xFF"sv, "\xFF\xFE"sv, "\0\0\xFE\xFF"sv, "\x84\x31\x95\x33"sv}) {
    if (sample.starts_with(mark)) return false;
  }
  if (sample.starts_with("%PDF-") || has(sample, "\0"sv)) return true;
  std::size_t odd_bytes = 0;
  for (std::string_view rest = sample; !rest.empty();) {
    const std::size_t size = size_of_character(rest);
    odd_bytes += size == 0 ? 1 : 0;
    rest.remove_prefix(std::max<std::size_t>(size, 1));
  }
  return odd_bytes * 10 > sample.size();
}

}  // namespace ckpt_doctor::hub_refusals
