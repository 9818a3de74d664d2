#include "ckpt_doctor/formats/json.hpp"

#include <array>
#include <boost/locale/encoding_utf.hpp>
#include <cstring>
#include <nlohmann/json.hpp>

#include "ckpt_doctor/formats/plain_json.hpp"
#include "ckpt_doctor/io/limits.hpp"

namespace ckpt_doctor::json {
namespace {

constexpr std::string_view utf8_mark = "\xEF\xBB\xBF";

std::string at_position(std::string_view text, std::size_t offset, std::string_view cause) {
  const std::string_view before = text.substr(0, offset);
  const auto line = std::count(before.begin(), before.end(), '\n') + 1;
  const std::size_t column = before.size() - (before.rfind('\n') + 1) + 1;
  return fmt::format("line {}, column {}: {}", line, column, cause);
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
  bool boolean(bool /*value*/) { return other(Listener::Other::boolean); }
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
    listener_.on_other(depth_, what);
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

class SyntaxCheck final : public Listener {
  void on_key(std::size_t /*depth*/, std::string_view /*key*/) override {}
  void on_string(std::size_t /*depth*/, std::string_view /*text*/) override {}
  void on_unsigned(std::size_t /*depth*/, std::uint64_t /*number*/) override {}
  void on_other(std::size_t /*depth*/, Other /*what*/) override {}
  void on_open(std::size_t /*depth*/, bool /*is_object*/) override {}
  void on_close(std::size_t /*depth*/) override {}
};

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

// 1 for the escape of a leading surrogate at `at`, 2 for that of a trailing one, else 0.
int surrogate_half(std::string_view text, std::size_t at) {
  if (at + 6 > text.size() || lower_case(text.substr(at, 3)) != "\\ud") return 0;
  if (has("89abAB", text.substr(at + 3, 1))) return 1;
  return has("cdefCDEF", text.substr(at + 3, 1)) ? 2 : 0;
}

// nlohmann keeps all that it has read since the last string or number, and to word an error it copies that several
// times, at eight bytes for each line feed.
void bound_tokens(std::string_view text) {
  bool is_in_string = false;
  std::size_t start = 0;
  for (std::size_t at = 0; at <= text.size(); ++at) {
    if (at == text.size() || text[at] == '"') {
      (is_in_string ? limits::json_string : limits::json_stretch).enforce(at - start);
      is_in_string = !is_in_string;
      start = at + 1;
    } else if (is_in_string && text[at] == '\\' && at + 1 < text.size()) {
      ++at;
    }
  }
}

}  // namespace

std::string stream(std::string_view text, Listener& listener) {
  // nlohmann skips a byte order mark and takes NUL for the end; the loaders do neither.
  if (text.starts_with(utf8_mark)) return at_position(text, 0, "a byte order mark");
  const PlainProgress plain = stream_plain(text, listener);
  if (plain.is_complete) return "";
  bound_tokens(text);
  SaxRelay relay(text, listener, plain.events);
  if (!Json::sax_parse(text.data(), text.data() + text.size(), &relay)) return relay.error();
  const std::size_t nul = text.find('\0');
  return nul == std::string_view::npos ? "" : at_position(text, nul, "a NUL byte");
}

void decode(JsonFile& file, const Bytes& raw) {
  const std::string_view bytes = raw.view();
  file.text = raw;
  if (bytes.size() < 2) return;
  const bool is_big_endian = bytes.starts_with("\xFE\xFF") || (bytes[0] == '\0' && bytes[1] != '\0');
  if (is_big_endian || bytes.starts_with("\xFF\xFE") || (bytes[0] != '\0' && bytes[1] == '\0')) {
    if (auto text = utf16_to_utf8(bytes, is_big_endian)) {
      file.wrong_encoding = "UTF-16";
      file.text = Bytes(text->starts_with(utf8_mark) ? text->substr(utf8_mark.size()) : std::move(*text));
    }
  } else if (bytes.starts_with(utf8_mark)) {
    file.wrong_encoding = "UTF-8 with a byte order mark";
    file.text = Bytes(std::string(bytes.substr(utf8_mark.size())));
  }
}

std::string made_strict(std::string_view text) {
  constexpr std::array<std::array<std::string_view, 2>, 2> stand_ins{{{"NaN", "0.0"}, {"Infinity", "1.0e+308"}}};
  std::string strict(text);
  bool is_in_string = false;
  for (std::size_t at = 0; at < text.size(); ++at) {
    if (text[at] == '"') {
      is_in_string = !is_in_string;
    } else if (is_in_string && text[at] == '\\') {
      const int half = surrogate_half(text, at);
      const bool is_pair = half == 1 && surrogate_half(text, at + 6) == 2;
      if (half != 0 && !is_pair) strict.replace(at, 6, "\\ufffd");
      at += is_pair ? 7 : 1;
    } else if (!is_in_string && (text[at] == 'N' || text[at] == 'I')) {
      for (const auto& [word, number] : stand_ins) {
        if (text.substr(at).starts_with(word)) strict.replace(at, word.size(), number);
      }
    } else if (!is_in_string && (text[at] == 'e' || text[at] == 'E')) {
      // Python reads 1e999 as infinity, where nlohmann refuses it.
      const std::size_t first = at + (text.substr(at + 1).starts_with('+') ? 2 : 1);
      const std::string_view exponent = text.substr(first, text.find_first_not_of("0123456789", first) - first);
      if (parse_number(exponent) > 308U) strict.replace(first, exponent.size(), exponent.size(), '0');
    }
  }
  return strict;
}

void parse(JsonFile& file) {
  const std::string strict = made_strict(file.text.view());
  SyntaxCheck check;
  file.syntax_error = stream(strict, check);
  file.value = file.syntax_error.empty() ? std::make_shared<const Json>(Json::parse(strict)) : nullptr;
}

const Json* find(const Json& root, std::string_view pointer) {
  const Json* value = &root;
  for (const std::string_view key : split(pointer.substr(1), '/')) {
    const auto place = parse_number(key);
    if (value->is_array() && place && *place < value->size()) {
      value = &(*value)[*place];
    } else if (const auto member = value->find(key); member != value->end()) {
      value = &*member;
    } else {
      return nullptr;
    }
  }
  return value->is_null() ? nullptr : value;
}

std::optional<std::string> find_string(const Json& root, std::string_view pointer) {
  const Json* value = find(root, pointer);
  return value != nullptr && value->is_string() ? std::optional(value->get<std::string>()) : std::nullopt;
}

std::optional<std::uint64_t> find_unsigned(const Json& root, std::string_view pointer) {
  const Json* value = find(root, pointer);
  return value != nullptr && value->is_number_unsigned() ? std::optional(value->get<std::uint64_t>()) : std::nullopt;
}

std::optional<bool> find_flag(const Json& root, std::string_view pointer) {
  const Json* value = find(root, pointer);
  return value != nullptr && value->is_boolean() ? std::optional(value->get<bool>()) : std::nullopt;
}

Strings find_strings(const Json& root, std::string_view pointer) {
  Strings strings;
  const Json* array = find(root, pointer);
  if (array == nullptr || !array->is_array()) return strings;
  for (const Json& item : *array) {
    if (item.is_string()) strings.push_back(item.get<std::string>());
  }
  return strings;
}

std::string quote(std::string_view text) { return Json(text).dump(-1, ' ', false, Json::error_handler_t::replace); }

}  // namespace ckpt_doctor::json
