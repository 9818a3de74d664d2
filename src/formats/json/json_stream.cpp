#include "formats/json/json_stream.hpp"

#include <nlohmann/json.hpp>

#include "base/limits.hpp"
#include "base/unicode.hpp"
#include "base/wording.hpp"
#include "formats/json/fast_json.hpp"
#include "formats/json/python_json.hpp"
#include "model/json_file.hpp"

namespace ckpt_doctor::json {
namespace {

std::string at_position(std::string_view text, std::size_t offset, std::string_view cause) {
  return fmt::format("{}: {}", line_and_column(text, offset), cause);
}

// The library's message without its own position and its quotation of the input, which may be megabytes long.
std::string cause_of(std::string_view message) {
  const std::size_t dash = message.find(" - ");
  message.remove_prefix(dash != std::string_view::npos ? dash + 3 : message.find("] ") + 2);
  return std::string(message.substr(0, std::min<std::size_t>(message.find("; last read"), 120)));
}

// Passes the events of nlohmann's SAX parser on to a Listener, but for the first few, which it has already had.
class SaxRelay {
 public:
  SaxRelay(std::string_view text, Listener& listener, std::uint64_t known_events)
      : text_(text), listener_(listener), known_events_(known_events) {}

  bool null() { return other(Listener::Other::null); }
  bool boolean(bool value) { return other(value ? Listener::Other::yes : Listener::Other::no); }
  bool number_integer(std::int64_t /*value*/) { return other(Listener::Other::number); }
  bool number_float(double /*value*/, const std::string& /*text*/) { return other(Listener::Other::number); }
  static bool binary(Json::binary_t& /*value*/) { return false; }
  bool start_object(std::size_t /*size*/) { return open(true); }
  bool start_array(std::size_t /*size*/) { return open(false); }
  bool end_object() { return end_array(); }
  bool end_array() {
    --depth_;
    if (is_news()) listener_.on_close(depth_);
    return true;
  }
  bool number_unsigned(std::uint64_t value) {
    if (is_news()) listener_.on_unsigned(depth_, value);
    return true;
  }
  bool string(std::string& value) {
    if (is_news()) listener_.on_string(depth_, value);
    return true;
  }
  bool key(std::string& value) {
    if (is_news()) listener_.on_key(depth_, value);
    return true;
  }
  bool parse_error(std::size_t position, const std::string& /*token*/, const Json::exception& error) {
    error_ = at_position(text_, position > 0 ? position - 1 : 0, cause_of(error.what()));
    return false;
  }

  [[nodiscard]] const std::string& error() const { return error_; }

 private:
  bool is_news() { return ++events_ > known_events_; }
  bool other(Listener::Other what) {
    if (is_news()) listener_.on_other(depth_, what);
    return true;
  }
  bool open(bool is_object) {
    limits::json_depth.enforce(depth_ + 1);
    if (is_news()) listener_.on_open(depth_, is_object);
    ++depth_;
    return true;
  }

  std::string_view text_;
  Listener& listener_;
  std::uint64_t known_events_;
  std::uint64_t events_ = 0;
  std::size_t depth_ = 0;
  std::string error_;
};

// nlohmann takes about 100 ns for a value. It also keeps all that it has read since the last string or number, and to
// word an error it copies that several times, at eight bytes for each line feed.
void bound_full_parse(std::string_view text) {
  bool is_in_string = false;
  std::size_t start = 0;
  std::uint64_t values = 0;
  for (std::size_t at = 0; at <= text.size(); ++at) {
    if (at == text.size() || text[at] == '"') {
      (is_in_string ? limits::json_string : limits::json_stretch).enforce(at - start);
      limits::json_values.enforce(values);
      is_in_string = !is_in_string;
      start = at + 1;
    } else if (!is_in_string) {
      values += text[at] == ',' || text[at] == '[' || text[at] == '{' ? 1 : 0;
    } else if (text[at] == '\\' && at + 1 < text.size()) {
      ++at;
    }
  }
}

}  // namespace

std::string stream(const Bytes& bytes, Dialect dialect, Listener& listener) {
  std::string_view text = bytes.view();
  // nlohmann skips a byte order mark and takes NUL for the end; the loaders do neither.
  if (text.starts_with(utf8_mark)) return at_position(text, 0, "a byte order mark");
  const FastProgress fast = stream_fast(bytes, listener);
  if (fast.is_complete) return "";
  bound_full_parse(text);
  const std::optional<std::string> strict = dialect == Dialect::python ? made_strict(text) : std::nullopt;
  if (strict) text = *strict;
  SaxRelay relay(text, listener, fast.events);
  if (!Json::sax_parse(text.data(), text.data() + text.size(), &relay)) return relay.error();
  const std::size_t nul = text.find('\0');
  return nul == std::string_view::npos ? "" : at_position(text, nul, "a NUL byte");
}

}  // namespace ckpt_doctor::json
