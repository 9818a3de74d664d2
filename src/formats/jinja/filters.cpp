#include <charconv>
#include <cmath>

#include "formats/jinja/builtins.hpp"

namespace ckpt_doctor::jinja {
namespace {

Value as_text(Heap& heap, const Value& value) { return value.is<Text>() ? value : Text{text_of(heap, value)}; }

// For the methods that keep a text's mark.
Value by_method(Heap& heap, const Value& value, std::string_view name, Values arguments = {}) {
  const Text text = as_text(heap, value).as<Text>();
  if (text.is_markup && !arguments.empty() && !arguments[0].is<None>()) static_cast<void>(value.plain_text());
  return Text{call_string_method(heap, text.view, name, {std::move(arguments)}).plain_text(), text.is_markup};
}

// Unlike Python's method, Jinja's filter starts a word only after white space, a dash or a bracket.
Value in_title_case(Heap& heap, const Value& value) {
  std::string text(by_method(heap, value, "lower").plain_text());
  const std::string_view raised = by_method(heap, value, "upper").plain_text();
  for (std::size_t at = 0; at < text.size(); ++at) {
    if (at == 0 || has("-({[< \t\n\r\v\f\x1c\x1d\x1e\x1f", std::string_view(&text[at - 1], 1))) text[at] = raised[at];
  }
  return heap.text(std::move(text));
}

Value indented(Heap& heap, const Value& value, const Arguments& arguments) {
  const auto given = arguments.bind({"width", "first", "blank"});
  const Value width = given[0].value_or(std::int64_t{4});
  if (value.indexable() != nullptr) unsupported("indenting a list");
  const std::string_view indent = (width.is<Text>() ? width : calculate(heap, "*", Text{" "}, width)).plain_text();
  const Values lines =
      items_of(heap, call_string_method(heap, calculate(heap, "+", value, Text{"\n"}).plain_text(), "splitlines", {}));
  std::string text;
  for (const Value& line : lines) {
    const bool is_first = &line == lines.data();
    heap.append(text, is_first ? "" : "\n");
    if (is_first ? given[1].value_or(false).is_true() : line.is_true() || given[2].value_or(false).is_true())
      heap.append(text, indent);
    heap.append(text, line.plain_text());
  }
  return heap.text(std::move(text));
}

Value as_number(const Value& value, bool is_whole, const Arguments& arguments) {
  const Value otherwise = arguments.listed.size() == 1 ? arguments.listed[0]
                          : is_whole                   ? Value(std::int64_t{0})
                                                       : Value(0.0);
  if (arguments.listed.size() > 1 || !arguments.named.empty()) unsupported("those arguments");
  value.require_defined();
  if (value.is_whole()) return is_whole ? Value(value.whole()) : Value(value.number());
  if (!value.is<Text>() && !value.is<double>()) return otherwise;
  double number = value.is<double>() ? value.number() : 0;
  if (value.is<Text>()) {
    const std::string_view text = trim(value.as<Text>().view);
    const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), number);
    if (error != std::errc() || end != text.data() + text.size()) {
      // Python also takes a plus, underscores, and the digits and spaces of other scripts.
      const auto may_be_of_number = [](unsigned char byte) {
        return byte > 0x7F || byte < ' ' || has("0123456789+-._eE", std::string(1, static_cast<char>(byte)));
      };
      if (std::ranges::all_of(text, may_be_of_number) && text.find_first_not_of("+-._eE") != std::string_view::npos)
        unsupported("reading that number");
      return otherwise;
    }
  }
  if (!(std::abs(number) < 1e15)) unsupported("such a large number");
  return is_whole ? Value(static_cast<std::int64_t>(number)) : Value(number);
}

Value replaced(Heap& heap, const Value& value, const Arguments& arguments) {
  const auto given = arguments.bind({"old", "new", "count"}, 2);
  Values listed{Text{text_of(heap, given[0].value_or(None()))}, Text{text_of(heap, given[1].value_or(None()))}};
  if (const Value most = given[2].value_or(None()); !most.is<None>()) listed.push_back(most);
  return call_string_method(heap, text_of(heap, value), "replace", {std::move(listed)});
}

Value apply_without_arguments(Heap& heap, std::string_view name, const Value& value) {
  if (name == "length" || name == "count") return length_of(heap, value);
  if (name == "string") return as_text(heap, value);
  if (name == "safe") return Text{text_of(heap, value), true};
  if (name == "e" || name == "escape") return heap.text(escaped(heap, as_text(heap, value).as<Text>()), true);
  if (name == "title") return in_title_case(heap, value);
  if (name != "abs") return by_method(heap, value, name);
  return value.is<double>() ? Value(std::abs(value.number()))
                            : calculate(heap, "*", value.whole(), std::int64_t{value.whole() < 0 ? -1 : 1});
}

}  // namespace

Value apply_filter(Heap& heap, std::string_view name, const Value& value, const Arguments& arguments) {
  const Heap::Level level(heap);
  if (name == "trim") return by_method(heap, value, "strip", {arguments.bind({"chars"})[0].value_or(None())});
  if (name == "tojson") return to_json(heap, value, arguments);
  if (name == "default" || name == "d") {
    const auto given = arguments.bind({"default_value", "boolean"});
    return value.is<Undefined>() || (given[1].value_or(false).is_true() && !value.is_true())
               ? given[0].value_or(Text{""})
               : value;
  }
  if (is_one_of(name,
                {"length", "count", "string", "safe", "e", "escape", "title", "abs", "lower", "upper", "capitalize"})) {
    static_cast<void>(arguments.bind({}));
    return apply_without_arguments(heap, name, value);
  }
  if (name == "replace") return replaced(heap, value, arguments);
  if (name == "indent") return indented(heap, value, arguments);
  if (name == "int" || name == "float") return as_number(value, name == "int", arguments);
  if (name == "format" && arguments.named.empty())
    return formatted(heap, as_text(heap, value).plain_text(), heap.sequence(arguments.listed, Sequence::Kind::tuple));
  if (const auto result = apply_sequence_filter(heap, name, value, arguments)) return *result;
  if (is_one_of(name,
                {"attr", "batch", "center", "filesizeformat", "forceescape", "format", "groupby", "pprint", "random",
                 "round", "slice", "striptags", "truncate", "urlencode", "urlize", "wordcount", "wordwrap", "xmlattr"}))
    unsupported(fmt::format("the filter `{}`", name));
  throw Failure{Failure::Kind::forbidden, fmt::format("there is no filter `{}`", name.substr(0, 40))};
}

}  // namespace ckpt_doctor::jinja
