#include <array>
#include <cmath>

#include "formats/jinja/builtins.hpp"
#include "formats/jinja/letters.hpp"

namespace ckpt_doctor::jinja {
namespace {

std::string float_text(double number) {
  if (std::isnan(number)) return "nan";
  const std::string text = fmt::format("{}", number);
  return text.find_first_of(".ei") == std::string::npos ? text + ".0" : text;
}

// Other letters would need Unicode's tables.
bool is_known_printable(std::uint32_t code) {
  return (code >= 0xAE && code <= 0x24F) || (code >= 0x2500 && code <= 0x25FF) || (code >= 0x4E00 && code <= 0x9FA5) ||
         (code >= 0xFF01 && code <= 0xFF5E);
}

// Writes values as repr() or json.dumps() does.
class Printer {
 public:
  explicit Printer(Heap& heap) : heap_(heap) {}

  void add(const Value& value) {
    const Heap::Level level(heap_);
    if (value.is<Text>()) return add_string(value.as<Text>());
    if (value.is<std::int64_t>()) return put(std::to_string(value.whole()));
    if (value.is<bool>()) return put(value.as<bool>() ? is_json ? "true" : "True" : is_json ? "false" : "False");
    if (value.is<None>()) return put(is_json ? "null" : "None");
    if (value.is<double>() && (!is_json || std::isfinite(value.number()))) return put(float_text(value.number()));
    if (value.is<double>())
      return put(std::isnan(value.number()) ? "NaN" : value.number() < 0 ? "-Infinity" : "Infinity");
    if (value.dictionary() != nullptr) return add_dictionary(*value.dictionary());
    if (value.indexable() != nullptr && value.indexable()->kind != Sequence::Kind::range)
      return add_list(*value.indexable());
    if (is_json)
      raise("{} cannot be written as JSON",
            value.is<Undefined>() ? "an undefined value" : fmt::format("a {}", value.type_name()));
    if (value.is<Function*>() && !value.as<Function*>()->attribute)
      throw Failure{Failure::Kind::prints_function, "printing a function"};
    if (!value.is<Undefined>()) unsupported(fmt::format("printing a {}", value.type_name()));
    put("Undefined");
  }

  std::string text;
  bool is_json = false;
  bool is_ascii = false;
  bool sorts_keys = false;
  std::optional<std::string> indent;
  std::string_view comma = ", ";
  std::string_view colon = ": ";

 private:
  void put(std::string_view more) { heap_.append(text, more); }

  void add_string(const Text& string) {
    if (string.is_markup && !is_json) unsupported("printing a list with a text that is marked as safe");
    const std::string_view quote = is_json || (has(string.view, "'") && !has(string.view, "\"")) ? "\"" : "'";
    const std::string_view special = is_json ? "\n\r\t\b\f" : "\n\r\t";
    put(quote);
    for (std::string_view rest = string.view; !rest.empty(); rest.remove_prefix(first_letter(rest).size())) {
      const std::string_view letter = first_letter(rest);
      const std::uint32_t code = code_of(letter);
      if (letter == quote || letter == "\\") {
        put(fmt::format("\\{}", letter));
      } else if (has(special, letter)) {
        put(fmt::format("\\{}", std::string_view("nrtbf")[special.find(letter)]));
      } else if (!is_json && (code < ' ' || code == 0x7F)) {
        put(fmt::format("\\x{:02x}", code));
      } else if (code > 0xFFFF && is_ascii) {
        put(fmt::format("\\u{:04x}\\u{:04x}", 0xD7C0 + (code >> 10U), 0xDC00 + (code & 0x3FFU)));
      } else if (code < ' ' || (code >= 0x7F && is_ascii)) {
        put(fmt::format("\\u{:04x}", code));
      } else {
        if (!is_json && code > 0x7F && !is_known_printable(code)) unsupported("printing a list with such letters");
        put(letter);
      }
    }
    put(quote);
  }

  void add_line_break() {
    if (!indent) return;
    put("\n");
    for (std::size_t level = 0; level < depth_; ++level) put(*indent);
  }

  void add_items(std::size_t count, const std::function<void(std::size_t)>& add_item) {
    ++depth_;
    for (std::size_t place = 0; place < count; ++place) {
      if (place > 0) put(comma);
      add_line_break();
      add_item(place);
    }
    --depth_;
    if (count > 0) add_line_break();
  }

  void add_list(const Sequence& list) {
    const bool is_tuple = !is_json && list.kind == Sequence::Kind::tuple;
    put(is_tuple ? "(" : "[");
    add_items(list.items.size(), [&](std::size_t place) { add(list.items[place]); });
    put(!is_tuple ? "]" : list.items.size() == 1 ? ",)" : ")");
  }

  void add_dictionary(const Mapping& dictionary) {
    auto entries = dictionary.entries;
    if (sorts_keys)
      std::ranges::stable_sort(
          entries, [&](const auto& left, const auto& right) { return compare(heap_, "<", left.first, right.first); });
    put("{");
    add_items(entries.size(), [&](std::size_t place) {
      const Value& key = entries[place].first;
      const bool needs_quotes = is_json && !key.is<Text>();
      if (needs_quotes && !key.is_number() && !key.is<None>()) raise("a {} cannot be a key in JSON", key.type_name());
      put(needs_quotes ? "\"" : "");
      add(key);
      put(needs_quotes ? "\"" : "");
      put(colon);
      add(entries[place].second);
    });
    put("}");
  }

  Heap& heap_;
  std::size_t depth_ = 0;
};

}  // namespace

std::string_view text_of(Heap& heap, const Value& value) {
  if (value.is<Text>()) return value.as<Text>().view;
  Printer printer(heap);
  if (!value.is<Undefined>()) printer.add(value);
  const std::string_view text = heap.text(std::move(printer.text)).as<Text>().view;
  if (!value.is_number() && heap.on_print) heap.on_print(value, text);
  return text;
}

Value to_json(Heap& heap, const Value& value, const Arguments& arguments) {
  const auto given = arguments.bind({"ensure_ascii", "indent", "separators", "sort_keys"});
  Printer printer(heap);
  printer.is_json = true;
  printer.is_ascii = given[0].value_or(false).is_true();
  printer.sorts_keys = given[3].value_or(false).is_true();
  if (const Value indent = given[1].value_or(None()); !indent.is<None>()) {
    if (!indent.is<Text>() && !indent.is_whole()) unsupported("that indent");
    printer.indent = (indent.is<Text>() ? indent : calculate(heap, "*", Text{" "}, indent)).plain_text();
    printer.comma = ",";
  }
  if (const Value separators = given[2].value_or(None()); !separators.is<None>()) {
    const Values both = items_of(heap, separators);
    if (both.size() != 2) raise("there must be two separators");
    if (!both[0].is<Text>() || !both[1].is<Text>()) unsupported("those separators");
    printer.comma = both[0].plain_text();
    printer.colon = both[1].plain_text();
  }
  printer.add(value);
  return heap.text(std::move(printer.text));
}

Value formatted(Heap& heap, std::string_view pattern, const Value& values) {
  const bool is_tuple = values.indexable() != nullptr && values.indexable()->kind == Sequence::Kind::tuple;
  const Values items = is_tuple ? values.indexable()->items : Values{values};
  std::string text;
  std::size_t used = 0;
  for (std::size_t at = pattern.find('%'); at != std::string_view::npos; at = pattern.find('%')) {
    heap.append(text, pattern.substr(0, at));
    const std::string_view kind = pattern.substr(at + 1, 1);
    if (kind != "%" && kind != "s" && (kind != "d" || used == items.size() || !items[used].is_whole()))
      unsupported("that format");
    if (kind != "%" && used == items.size()) raise("the format needs more values");
    heap.append(text, kind == "%" ? kind : text_of(heap, kind == "d" ? Value(items[used].whole()) : items[used]));
    used += kind == "%" ? 0U : 1U;
    pattern.remove_prefix(at + 2);
  }
  // Python takes whatever has items for a mapping, of which nothing need be used.
  const bool may_be_unused =
      !is_tuple && (values.is<Undefined>() || values.indexable() != nullptr || values.dictionary() != nullptr);
  if (used < items.size() && !may_be_unused) raise("the format does not use all of its values");
  heap.append(text, pattern);
  return heap.text(std::move(text));
}

std::string escaped(Heap& heap, const Text& text) {
  constexpr std::string_view special = "&<>'\"";
  constexpr std::array entities{"&amp;", "&lt;", "&gt;", "&#39;", "&#34;"};
  std::string result;
  for (const char& letter : text.view) {
    const std::size_t place = text.is_markup ? std::string_view::npos : special.find(letter);
    heap.append(result, place == std::string_view::npos ? std::string_view(&letter, 1) : entities.at(place));
  }
  return result;
}

}  // namespace ckpt_doctor::jinja
