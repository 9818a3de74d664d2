#include "formats/jinja/builtins.hpp"
#include "formats/jinja/letters.hpp"

namespace ckpt_doctor::jinja {
namespace {

bool is_lower_letter(char letter) { return letter >= 'a' && letter <= 'z'; }
bool is_upper_letter(char letter) { return letter >= 'A' && letter <= 'Z'; }
bool is_any_letter(char letter) { return is_lower_letter(letter) || is_upper_letter(letter); }
bool is_digit(char letter) { return letter >= '0' && letter <= '9'; }

// Other letters would need Unicode's tables.
void require_ascii(std::string_view text) {
  if (std::ranges::any_of(text, [](unsigned char byte) { return byte > 0x7F; }))
    unsupported("the case or the kind of letters outside ASCII");
}

std::string in_case(std::string_view text, std::string_view name) {
  require_ascii(text);
  std::string result = lower_case(text);
  for (std::size_t at = 0; at < result.size(); ++at) {
    const bool is_raised =
        name == "upper" || (name != "lower" && at == 0) || (name == "title" && !is_any_letter(result[at - 1]));
    if (is_raised && is_lower_letter(result[at])) result[at] = static_cast<char>(result[at] - 'a' + 'A');
  }
  return result;
}

bool is_of_kind(std::string_view text, std::string_view name) {
  if (name == "isspace") return !text.empty() && without_leading_space(text).empty();
  require_ascii(text);
  if (name == "islower")
    return std::ranges::any_of(text, is_lower_letter) && std::ranges::none_of(text, is_upper_letter);
  if (name == "isupper")
    return std::ranges::any_of(text, is_upper_letter) && std::ranges::none_of(text, is_lower_letter);
  return !text.empty() && std::ranges::all_of(text, [&](char letter) {
    return (name != "isalpha" && is_digit(letter)) || (name != "isdigit" && is_any_letter(letter));
  });
}

std::string_view stripped(Heap& heap, std::string_view text, std::string_view name, const Value& letters) {
  const auto is_stripped = [&](std::string_view letter) {
    return letters.is<None>() ? is_space(letter)
                              : find_text(heap, letters.plain_text(), letter) != std::string_view::npos;
  };
  if (!letters.is<None>()) static_cast<void>(letters.plain_text());
  while (name != "rstrip" && !text.empty() && is_stripped(first_letter(text)))
    text.remove_prefix(first_letter(text).size());
  while (name != "lstrip" && !text.empty() && is_stripped(last_letter(text)))
    text.remove_suffix(last_letter(text).size());
  return text;
}

// At most `most` cuts, unless that is negative.
Values pieces_of(Heap& heap, std::string_view text, std::string_view separator, std::int64_t most,
                 bool is_from_right = false) {
  if (separator.empty()) raise("the separator is empty");
  static_cast<void>(find_text(heap, text, separator));  // pays for all searches
  Values pieces;
  for (; most != 0; most -= most > 0 ? 1 : 0) {
    const std::size_t at = is_from_right ? text.rfind(separator) : text.find(separator);
    if (at == std::string_view::npos) break;
    heap.budget.spend(1);
    const std::string_view after = text.substr(at + separator.size());
    pieces.emplace_back(Text{is_from_right ? after : text.substr(0, at)});
    text = is_from_right ? text.substr(0, at) : after;
  }
  pieces.emplace_back(Text{text});
  if (is_from_right) std::ranges::reverse(pieces);
  return pieces;
}

Values words_of(Heap& heap, std::string_view text, std::int64_t most) {
  heap.budget.spend(text.size());
  Values words;
  for (text = without_leading_space(text); !text.empty(); text = without_leading_space(text)) {
    std::size_t end = std::ssize(words) == most ? text.size() : 0;
    while (end < text.size() && !is_space(first_letter(text.substr(end)))) end += first_letter(text.substr(end)).size();
    words.emplace_back(Text{text.substr(0, end)});
    text.remove_prefix(end);
  }
  return words;
}

Value split_text(Heap& heap, std::string_view text, bool is_from_right, const Arguments& arguments) {
  const auto given = arguments.bind({"sep", "maxsplit"});
  const Value separator = given[0].value_or(None());
  const std::int64_t most = given[1].value_or(std::int64_t{-1}).whole();
  if (separator.is<None>() && is_from_right && most >= 0) unsupported("`rsplit` without a separator");
  return heap.sequence(separator.is<None>() ? words_of(heap, text, most)
                                            : pieces_of(heap, text, separator.plain_text(), most, is_from_right));
}

Value lines_of(Heap& heap, std::string_view text) {
  for (const std::string_view other : {"\r", "\v", "\f", "\x1c", "\x1d", "\x1e", "\u0085", "\u2028", "\u2029"}) {
    if (has(text, other)) unsupported("line breaks of that kind");
  }
  Values lines = pieces_of(heap, text, "\n", -1);
  if (!lines.back().is_true()) lines.pop_back();
  return heap.sequence(std::move(lines));
}

Value joined_items(Heap& heap, std::string_view separator, const Values& items) {
  std::string text;
  for (const Value& item : items) {
    if (&item != items.data()) heap.append(text, separator);
    heap.append(text, item.is<Text>() ? item.as<Text>().view : item.plain_text());
  }
  return heap.text(std::move(text));
}

// Fields may be empty, a number or a name.
Value filled_in(Heap& heap, std::string_view pattern, const Arguments& arguments) {
  std::string text;
  std::size_t counted = 0;
  bool has_numbers = false;
  for (std::size_t at = pattern.find_first_of("{}"); at != std::string_view::npos; at = pattern.find_first_of("{}")) {
    const bool is_doubled = pattern.substr(at + 1).starts_with(pattern[at]);
    heap.append(text, pattern.substr(0, at + (is_doubled ? 1 : 0)));
    const std::size_t end = is_doubled ? at + 1 : pattern.find('}', at + 1);
    const std::string_view field = pattern.substr(at + 1, end - at - 1);
    if (!is_doubled) {
      const auto named = std::ranges::find(arguments.named, field, [](const auto& entry) { return entry.first; });
      const std::uint64_t place = field.empty() ? counted++ : parse_number(field).value_or(UINT64_MAX);
      has_numbers = has_numbers || parse_number(field);
      if (pattern[at] == '}' || end == std::string_view::npos || (has_numbers && counted > 0) ||
          (named == arguments.named.end() && place >= arguments.listed.size()))
        unsupported("that format");
      heap.append(text, text_of(heap, named != arguments.named.end() ? named->second : arguments.listed[place]));
    }
    pattern.remove_prefix(end + 1);
  }
  heap.append(text, pattern);
  return heap.text(std::move(text));
}

Value with_one_argument(Heap& heap, std::string_view text, std::string_view name, const Value& argument) {
  if (name == "join") return joined_items(heap, text, items_of(heap, argument));
  if (name == "startswith" || name == "endswith") {
    const Values choices = argument.type_name() == "tuple" ? items_of(heap, argument) : Values{argument};
    return std::ranges::any_of(choices, [&](const Value& choice) {
      heap.budget.scan(choice.plain_text().size());
      return name == "startswith" ? text.starts_with(choice.plain_text()) : text.ends_with(choice.plain_text());
    });
  }
  const std::string_view part = argument.plain_text();
  if (name == "removeprefix") return Text{text.substr(text.starts_with(part) ? part.size() : 0)};
  if (name == "removesuffix") return Text{text.substr(0, text.size() - (text.ends_with(part) ? part.size() : 0))};
  if (name == "count")
    return part.empty() ? length_of(heap, Text{text}) + 1 : std::ssize(pieces_of(heap, text, part, -1)) - 1;
  if (name.ends_with("partition")) {
    Values pieces = pieces_of(heap, text, part, 1, name[0] == 'r');
    if (pieces.size() == 2) pieces.insert(pieces.begin() + 1, argument);
    pieces.insert(name[0] == 'r' ? pieces.begin() : pieces.end(), 3 - pieces.size(), Text{""});
    return heap.sequence(std::move(pieces), Sequence::Kind::tuple);
  }
  const std::size_t first = find_text(heap, text, part);
  if (first != std::string_view::npos)
    return length_of(heap, Text{text.substr(0, name[0] == 'r' ? text.rfind(part) : first)});
  if (name.ends_with("index")) raise("the text does not have that part");
  return std::int64_t{-1};
}

}  // namespace

bool is_string_method(std::string_view name) {
  static const auto names = split(
      "capitalize casefold center count encode endswith expandtabs find format format_map index isalnum isalpha "
      "isascii isdecimal isdigit isidentifier islower isnumeric isprintable isspace istitle isupper join ljust lower "
      "lstrip maketrans partition removeprefix removesuffix replace rfind rindex rjust rpartition rsplit rstrip split "
      "splitlines startswith strip swapcase title translate upper zfill",
      ' ');
  return contains(names, name);
}

Value call_string_method(Heap& heap, std::string_view text, std::string_view name, const Arguments& arguments) {
  heap.budget.scan(text.size());
  if (name == "format") return filled_in(heap, text, arguments);
  if (name == "split" || name == "rsplit") return split_text(heap, text, name == "rsplit", arguments);
  const Values& given = arguments.listed;
  if (!arguments.named.empty()) unsupported(fmt::format("`{}` with named arguments", name));
  if (name.ends_with("strip")) return Text{stripped(heap, text, name, arguments.bind({"chars"})[0].value_or(None()))};
  if (name == "replace") {
    const std::int64_t most = arguments.bind({"old", "new", "count"}, 2)[2].value_or(std::int64_t{-1}).whole();
    if (given[0].plain_text().empty()) unsupported("replacing an empty text");
    return joined_items(heap, given[1].plain_text(), pieces_of(heap, text, given[0].plain_text(), most));
  }
  if (given.empty() && is_one_of(name, {"lower", "upper", "capitalize", "title"}))
    return heap.text(in_case(text, name));
  if (given.empty() && is_one_of(name, {"isspace", "islower", "isupper", "isdigit", "isalpha", "isalnum"}))
    return is_of_kind(text, name);
  if (given.empty() && name == "splitlines") return lines_of(heap, text);
  if (given.size() == 1 && is_one_of(name, {"join", "startswith", "endswith", "removeprefix", "removesuffix", "count",
                                            "partition", "rpartition", "find", "rfind", "index", "rindex"}))
    return with_one_argument(heap, text, name, given[0]);
  unsupported(fmt::format("that call of `{}`", name));
}

}  // namespace ckpt_doctor::jinja
