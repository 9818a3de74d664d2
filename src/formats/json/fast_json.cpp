#include "formats/json/fast_json.hpp"

#include <simdjson.h>

#include <cstring>

#include "base/limits.hpp"

namespace ckpt_doctor::json {
namespace {

namespace ondemand = simdjson::ondemand;

static_assert(Bytes::padding >= simdjson::SIMDJSON_PADDING);

// simdjson validates what is visited, so every value is.
class FastRelay {
 public:
  FastRelay(const ondemand::parser& parser, Listener& listener) : parser_(parser), listener_(listener) {}

  bool relay(ondemand::value& value, std::size_t depth) {
    ondemand::json_type type{};
    if (value.type().get(type) != simdjson::SUCCESS) return false;
    if (type == ondemand::json_type::string) return relay_string(value, depth);
    if (type == ondemand::json_type::number) return relay_number(value, depth);
    const bool is_object = type == ondemand::json_type::object;
    if (!is_object && type != ondemand::json_type::array) return relay_word(value, depth);
    if (depth == limits::json_depth.most) return false;
    ++events_;
    listener_.on_open(depth, is_object);
    if (!(is_object ? relay_members(value, depth + 1) : relay_items(value, depth + 1))) return false;
    ++events_;
    listener_.on_close(depth);
    return true;
  }

  [[nodiscard]] std::uint64_t events() const { return events_; }

 private:
  // A string without escapes is used where it stands, since copies of all would double the memory. The others are
  // decoded from a copy: simdjson runs on until it meets a quote, which a mapped file may have lost in the meantime.
  bool read_string(const char* start, std::string_view& text) {
    const char* end = start + std::strcspn(start, "\"\\");
    text = {start, end};
    if (*end == '"') return true;
    while (end[0] == '\\' && end[1] != '\0') end += 2 + std::strcspn(end + 2, "\"\\");
    if (*end != '"') return false;
    escaped_.assign(start, end);
    escaped_.resize(escaped_.size() + 2 * Bytes::padding, '"');
    decoded_.resize(escaped_.size());
    std::uint8_t* into = decoded_.data();
    return parser_.unescape(ondemand::raw_json_string(escaped_.data()), into).get(text) == simdjson::SUCCESS;
  }

  bool relay_members(ondemand::value& value, std::size_t depth) {
    ondemand::object object;
    if (value.get_object().get(object) != simdjson::SUCCESS) return false;
    for (auto member : object) {
      std::string_view key;
      ondemand::value inner;
      ondemand::raw_json_string raw;
      if (member.key().get(raw) != simdjson::SUCCESS || !read_string(raw.raw(), key)) return false;
      if (member.value().get(inner) != simdjson::SUCCESS) return false;
      ++events_;
      listener_.on_key(depth, key);
      if (!relay(inner, depth)) return false;
    }
    return true;
  }

  bool relay_items(ondemand::value& value, std::size_t depth) {
    ondemand::array array;
    if (value.get_array().get(array) != simdjson::SUCCESS) return false;
    for (auto item : array) {
      ondemand::value inner;
      if (item.get(inner) != simdjson::SUCCESS || !relay(inner, depth)) return false;
    }
    return true;
  }

  bool relay_string(ondemand::value& value, std::size_t depth) {
    std::string_view text;
    ondemand::raw_json_string raw;
    if (value.get_raw_json_string().get(raw) != simdjson::SUCCESS || !read_string(raw.raw(), text)) return false;
    ++events_;
    listener_.on_string(depth, text);
    return true;
  }

  bool relay_number(ondemand::value& value, std::size_t depth) {
    std::uint64_t number = 0;
    if (value.get_uint64().get(number) == simdjson::SUCCESS) {
      ++events_;
      listener_.on_unsigned(depth, number);
      return true;
    }
    return value.get_double().error() == simdjson::SUCCESS && relay_other(depth, Listener::Other::number);
  }

  bool relay_word(ondemand::value& value, std::size_t depth) {
    bool is_true = false;
    if (value.get_bool().get(is_true) == simdjson::SUCCESS)
      return relay_other(depth, is_true ? Listener::Other::yes : Listener::Other::no);
    return value.is_null().get(is_true) == simdjson::SUCCESS && is_true && relay_other(depth, Listener::Other::null);
  }

  bool relay_other(std::size_t depth, Listener::Other what) {
    ++events_;
    listener_.on_other(depth, what);
    return true;
  }

  const ondemand::parser& parser_;
  Listener& listener_;
  std::vector<std::uint8_t> escaped_;
  std::vector<std::uint8_t> decoded_;
  std::uint64_t events_ = 0;
};

}  // namespace

FastProgress stream_fast(const Bytes& text, Listener& listener) {
  const simdjson::padded_string copy(text.is_padded() ? "" : text.view());
  const std::string_view view = text.is_padded() ? text.view() : std::string_view(copy);
  ondemand::parser parser;
  ondemand::document document;
  ondemand::value root;
  if (parser.iterate(view, view.size() + simdjson::SIMDJSON_PADDING).get(document) != simdjson::SUCCESS ||
      document.get_value().get(root) != simdjson::SUCCESS)
    return {};
  FastRelay relay(parser, listener);
  const bool is_complete = relay.relay(root, 0) && document.current_location().error() == simdjson::OUT_OF_BOUNDS;
  return {relay.events(), is_complete};
}

}  // namespace ckpt_doctor::json
