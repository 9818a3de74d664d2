#include "formats/plain_json.hpp"

#include <charconv>

#include "base/limits.hpp"

namespace ckpt_doctor::json {
namespace {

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
    const char* last = next_;
    // Bytes from 0x80 are negative as signed chars, so one comparison stops at them and at control characters.
    while (last != end_ && static_cast<signed char>(*last) >= ' ' && *last != '"' && *last != '\\') ++last;
    if (last == end_ || *last != '"') return false;
    ++events_;
    (listener_.*receive)(depth, {std::exchange(next_, last + 1), last});
    return true;
  }

  bool number(std::size_t depth) {
    std::uint64_t number = 0;
    const auto [last, error] = std::from_chars(next_, end_, number);
    if (error != std::errc() || last == end_ || (*next_ == '0' && last != next_ + 1) || *last == '.' || *last == 'e' ||
        *last == 'E')
      return false;
    next_ = last;
    ++events_;
    listener_.on_unsigned(depth, number);
    return true;
  }

  bool value(std::size_t depth) {
    const char first = peek();
    if (first == '"') return string(depth, &Listener::on_string);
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
};

}  // namespace

PlainProgress stream_plain(std::string_view text, Listener& listener) { return PlainParser(text, listener).run(); }

}  // namespace ckpt_doctor::json
