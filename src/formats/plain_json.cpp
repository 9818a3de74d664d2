#include "formats/plain_json.hpp"

#include <algorithm>
#include <boost/locale/utf.hpp>
#include <charconv>
#include <string>
#include <utility>

#include "base/limits.hpp"

namespace ckpt_doctor::json {
namespace {

using Utf8 = boost::locale::utf::utf_traits<char>;

class PlainParser {
 public:
  PlainParser(std::string_view text, Listener& listener)
      : next_(text.data()), end_(text.data() + text.size()), listener_(listener) {}

  PlainProgress run() {
    const bool is_complete = value(0) && peek() == '\0' && next_ == end_;
    return {events_, is_complete};
  }

 private:
  // The next byte that is not white space; NUL at the end.
  char peek() {
    while (next_ != end_ && (*next_ == ' ' || *next_ == '\n' || *next_ == '\r' || *next_ == '\t')) ++next_;
    return next_ != end_ ? *next_ : '\0';
  }

  bool take(char wanted) {
    if (peek() != wanted) return false;
    ++next_;
    return true;
  }

  bool string(std::size_t depth, void (Listener::*receive)(std::size_t, std::string_view)) {
    if (!take('"')) return false;
    std::string_view text = take_letters();
    if (next_ != end_ && *next_ == '\\') {
      unescaped_ = text;
      while (next_ != end_ && *next_ == '\\') {
        if (!take_escape() || unescaped_.size() > limits::name_size.most) return false;
        unescaped_ += take_letters();
      }
      text = unescaped_;
    }
    if (next_ == end_ || *next_ != '"') return false;
    ++next_;
    ++events_;
    (listener_.*receive)(depth, text);
    return true;
  }

  // Stops at a quote, a backslash, a control character, or bytes that are not UTF-8.
  std::string_view take_letters() {
    const char* last = next_;
    for (;;) {
      // Bytes from 0x80 are negative as signed chars, so one comparison stops at them and at control characters.
      while (last != end_ && static_cast<signed char>(*last) >= ' ' && *last != '"' && *last != '\\') ++last;
      const char* after = last;
      if (last == end_ || static_cast<signed char>(*last) >= 0 || Utf8::decode(after, end_) > 0x10FFFF) break;
      last = after;
    }
    return {std::exchange(next_, last), last};
  }

  bool take_escape() {
    constexpr std::string_view escapes = "\"\\/bfnrt";
    constexpr std::string_view meanings = "\"\\/\b\f\n\r\t";
    const std::string_view rest(next_ + 1, end_);
    if (const std::size_t known = rest.empty() ? escapes.size() : escapes.find(rest[0]); known < escapes.size()) {
      unescaped_ += meanings[known];
      next_ += 2;
      return true;
    }
    std::uint32_t point = 0;
    if (rest.size() < 5 || rest[0] != 'u' || std::from_chars(next_ + 2, next_ + 6, point, 16).ptr != next_ + 6 ||
        !boost::locale::utf::is_valid_codepoint(point))
      return false;
    Utf8::encode(point, std::back_inserter(unescaped_));
    next_ += 6;
    return true;
  }

  bool other(std::size_t depth, const char* last, Listener::Other what) {
    next_ = last;
    ++events_;
    listener_.on_other(depth, what);
    return true;
  }

  bool word(std::size_t depth, std::string_view spelling, Listener::Other what) {
    return std::string_view(next_, end_).starts_with(spelling) && other(depth, next_ + spelling.size(), what);
  }

  bool number(std::size_t depth) {
    const char* const digits = next_ + (peek() == '-' ? 1 : 0);
    std::uint64_t number = 0;
    const auto [whole, error] = std::from_chars(digits, end_, number);
    if (error != std::errc() || whole == end_ || (*digits == '0' && whole != digits + 1)) return false;
    const auto is_digit = [](char letter) { return letter >= '0' && letter <= '9'; };
    const char* const last = *whole == '.' ? std::find_if_not(whole + 1, end_, is_digit) : whole;
    if (last == end_ || last == whole + 1 || *last == 'e' || *last == 'E') return false;
    if (digits != next_ || last != whole) return other(depth, last, Listener::Other::number);
    next_ = last;
    ++events_;
    listener_.on_unsigned(depth, number);
    return true;
  }

  bool value(std::size_t depth) {
    const char first = peek();
    if (first == '"') return string(depth, &Listener::on_string);
    if (first == 'n') return word(depth, "null", Listener::Other::null);
    if (first == 'f') return word(depth, "false", Listener::Other::no);
    if (first == 't') return word(depth, "true", Listener::Other::yes);
    if (first != '{' && first != '[') return number(depth);
    if (depth == limits::json_depth.most) return false;
    const bool is_object = first == '{';
    const char closer = is_object ? '}' : ']';
    ++next_;
    ++events_;
    listener_.on_open(depth, is_object);
    if (peek() != closer) {
      do {
        if (is_object && !(string(depth + 1, &Listener::on_key) && take(':'))) return false;
        if (!value(depth + 1)) return false;
      } while (take(','));
    }
    if (!take(closer)) return false;
    ++events_;
    listener_.on_close(depth);
    return true;
  }

  const char* next_;
  const char* end_;
  Listener& listener_;
  std::uint64_t events_ = 0;
  std::string unescaped_;
};

}  // namespace

PlainProgress stream_plain(std::string_view text, Listener& listener) { return PlainParser(text, listener).run(); }

}  // namespace ckpt_doctor::json
