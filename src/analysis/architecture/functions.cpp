#include <algorithm>
#include <cctype>
#include <cmath>
#include <limits>
#include <string>

#include "analysis/architecture/expression.hpp"
#include "analysis/architecture/table.hpp"

namespace ckpt_doctor::architecture {
namespace {

using Arguments = std::span<const Value>;

[[noreturn]] void reject_overflow() { throw Undecidable("the config's sizes overflow"); }

Value whole_number(double number) {
  if (!(std::abs(number) < 0x1p62)) reject_overflow();
  return {static_cast<std::int64_t>(number)};
}

Value count_value(std::size_t count) { return {static_cast<std::int64_t>(count)}; }

bool are_integers(Arguments a) { return a[0].is_integer() && a[1].is_integer(); }

Value add_values(Arguments a, Heap& heap) {
  if (a[0].is<std::string_view>()) return heap.keep(std::string(a[0].text()).append(a[1].text()));
  if (a[0].is<const List*>()) {
    List joined = a[0].list();
    joined.insert(joined.end(), a[1].list().begin(), a[1].list().end());
    return heap.keep(std::move(joined));
  }
  if (!are_integers(a)) return {a[0].number() + a[1].number()};
  std::int64_t sum = 0;
  if (__builtin_add_overflow(a[0].integer(), a[1].integer(), &sum)) reject_overflow();
  return {sum};
}

Value subtract_values(Arguments a, Heap&) {
  if (!are_integers(a)) return {a[0].number() - a[1].number()};
  std::int64_t difference = 0;
  if (__builtin_sub_overflow(a[0].integer(), a[1].integer(), &difference)) reject_overflow();
  return {difference};
}

Value multiply_values(Arguments a, Heap& heap) {
  if (a[0].is<const List*>() || a[1].is<const List*>()) {
    const bool list_first = a[0].is<const List*>();
    const List& items = a[list_first ? 0 : 1].list();
    const std::size_t times = Heap::list_size(a[list_first ? 1 : 0].integer());
    List repeated(Heap::list_size(static_cast<std::int64_t>(times * items.size())));
    for (std::size_t at = 0; at < repeated.size(); ++at) repeated[at] = items[at % items.size()];
    return heap.keep(std::move(repeated));
  }
  if (!are_integers(a)) return {a[0].number() * a[1].number()};
  std::int64_t product = 0;
  if (__builtin_mul_overflow(a[0].integer(), a[1].integer(), &product)) reject_overflow();
  return {product};
}

double divisor_of(Arguments a) {
  if (a[1].number() == 0) a[1].reject("a usable divisor");
  return a[1].number();
}

// Python rounds a quotient down, where C++ rounds it toward zero.
Value floor_divide(Arguments a, Heap&) {
  const double divisor = divisor_of(a);
  if (!are_integers(a))
    return {std::round((a[0].number() - std::fmod(a[0].number(), divisor)) / divisor) -
            (std::fmod(a[0].number(), divisor) * divisor < 0 ? 1 : 0)};
  const std::int64_t left = a[0].integer();
  const std::int64_t right = a[1].integer();
  if (left == std::numeric_limits<std::int64_t>::min()) reject_overflow();
  return {left / right - (left % right != 0 && (left < 0) != (right < 0) ? 1 : 0)};
}

Value remainder_value(Arguments a, Heap& heap) {
  const Value factors[] = {floor_divide(a, heap), a[1]};
  const Value terms[] = {a[0], multiply_values(factors, heap)};
  return subtract_values(terms, heap);
}

Value power_value(Arguments a, Heap&) {
  const double result = std::pow(a[0].number(), a[1].number());
  if (!(std::abs(result) < 0x1p53) && are_integers(a)) reject_overflow();
  return are_integers(a) && a[1].integer() >= 0 ? whole_number(std::round(result)) : Value{result};
}

bool is_less(const Value& left, const Value& right) {
  if (left.is<std::string_view>()) return left.text() < right.text();
  if (std::isnan(left.number()) || std::isnan(right.number())) left.reject("comparable");
  return left.number() < right.number();
}

bool has_unknown_item(const Value& value) {
  return value.is<const List*>() &&
         std::any_of(value.list().begin(), value.list().end(), [](const Value& item) { return item.is<Unknown>(); });
}

// For a function that looks at the items of a list, one unknown item makes the result unknown.
template <Function function>
Value on_known_items(Arguments a, Heap& heap) {
  for (const Value& argument : a) heap.spend(argument.is<const List*>() ? argument.list().size() : 0);
  return std::any_of(a.begin(), a.end(), has_unknown_item) ? Value{} : function(a, heap);
}

Value equal_values(Arguments a, Heap& heap) { return {heap.equal(a[0], a[1])}; }

Value contains_value(Arguments a, Heap& heap) {
  if (a[1].is<const Dict*>()) return {!heap.find(a[1].dict(), a[0]).is<Absent>()};
  if (a[1].is<std::string_view>()) {
    heap.spend(a[1].text().size());
    return {has(a[1].text(), a[0].text())};
  }
  const List& items = a[1].list();
  return {std::any_of(items.begin(), items.end(), [&](const Value& item) { return heap.equal(item, a[0]); })};
}

Value is_of_kind(Arguments a, Heap&) {
  // In the order of Value::data's alternatives.
  constexpr std::string_view kinds[] = {"?", "?", "?", "bool", "int", "float", "str", "list", "dict", "config"};
  return {contains(split(a[1].text(), '|'), kinds[a[0].data.index()])};
}

Value length_value(Arguments a, Heap& heap) {
  if (a[0].is<const Dict*>()) return count_value(heap.keys(a[0].dict()).size());
  return count_value(a[0].is<std::string_view>() ? a[0].text().size() : a[0].list().size());
}

Value slice_value(Arguments a, Heap& heap) {
  const bool is_text = a[0].is<std::string_view>();
  const auto size = static_cast<std::int64_t>(is_text ? a[0].text().size() : a[0].list().size());
  const std::int64_t step = a[3].is<std::nullptr_t>() ? 1 : std::clamp(a[3].integer(), -size - 1, size + 1);
  if (step == 0) a[3].reject("a usable step");
  const std::int64_t lowest = step > 0 ? 0 : -1;
  const auto bound = [&](const Value& given, bool at_low_end) {
    if (given.is<std::nullptr_t>()) return at_low_end ? lowest : lowest + size;
    return std::clamp(given.integer() + (given.integer() < 0 ? size : 0), lowest, lowest + size);
  };
  const std::int64_t stop = bound(a[2], step < 0);
  std::string text;
  List items;
  for (std::int64_t at = bound(a[1], step > 0); step > 0 ? at < stop : at > stop; at += step) {
    const auto position = static_cast<std::size_t>(at);
    is_text ? text.push_back(a[0].text()[position]) : items.push_back(a[0].list()[position]);
  }
  return is_text ? heap.keep(std::move(text)) : heap.keep(std::move(items));
}

Value merge_dicts(Arguments a, Heap& heap) {
  Dict merged = a[0].dict();
  for (const Value& key : heap.keys(a[1].dict())) merged.changes.emplace_back(key, heap.find(a[1].dict(), key));
  return heap.keep(std::move(merged));
}

Value without_keys(Arguments a, Heap& heap) {
  Dict rest = a[0].dict();
  for (const Value& key : a[1].list()) rest.changes.emplace_back(key, Value{Absent{}});
  return heap.keep(std::move(rest));
}

Value flatten_lists(Arguments a, Heap& heap) {
  List items;
  for (const Value& part : a[0].list()) {
    heap.spend(part.list().size());
    items.insert(items.end(), part.list().begin(), part.list().end());
  }
  return heap.keep(std::move(items));
}

Value sum_items(Arguments a, Heap& heap) {
  Value terms[] = {count_value(0), {}};
  for (const Value& item : a[0].list()) {
    terms[1] = item;
    terms[0] = add_values(terms, heap);
  }
  return terms[0];
}

template <bool greatest>
Value extreme_item(Arguments a, Heap&) {
  const List& items = a[0].list();
  if (items.empty()) a[0].reject("a list with items");
  const auto [low, high] = std::minmax_element(items.begin(), items.end(), is_less);
  return {(greatest ? high : low)->data};
}

Value sorted_items(Arguments a, Heap& heap) {
  List items = a[0].list();
  std::stable_sort(items.begin(), items.end(), is_less);
  return heap.keep(std::move(items));
}

Value unique_items(Arguments a, Heap& heap) {
  List items;
  for (const Value& item : a[0].list()) {
    if (std::none_of(items.begin(), items.end(), [&](const Value& seen) { return heap.equal(seen, item); })) {
      items.push_back(item);
    }
  }
  return heap.keep(std::move(items));
}

Value to_text(Arguments a, Heap& heap) {
  if (a[0].is<std::int64_t>()) return heap.keep(std::to_string(a[0].integer()));
  return a[0].is<std::string_view>() ? a[0] : Value{};
}

Value split_at(Arguments a, Heap& heap) {
  if (a[1].text().size() != 1) return {};
  heap.spend(a[0].text().size());
  List pieces;
  for (const std::string_view piece : split(a[0].text(), a[1].text()[0])) pieces.push_back({piece});
  return heap.keep(std::move(pieces));
}

constexpr FunctionInfo known_functions[] = {
    {"+", 2, add_values},
    {"-", 2, subtract_values},
    {"*", 2, multiply_values},
    {"/", 2, [](Arguments a, Heap&) { return Value{a[0].number() / divisor_of(a)}; }},
    {"//", 2, floor_divide},
    {"%", 2, remainder_value},
    {"**", 2, power_value},
    {"==", 2, on_known_items<equal_values>},
    {"<", 2, [](Arguments a, Heap&) { return Value{is_less(a[0], a[1])}; }},
    {"<=", 2, [](Arguments a, Heap&) { return Value{!is_less(a[1], a[0])}; }},
    {"not", 1, [](Arguments a, Heap& heap) { return Value{!heap.is_true(a[0])}; }},
    {"in", 2, on_known_items<contains_value>},
    {"isa", 2, is_of_kind},
    {"len", 1, length_value},
    {"listed", 1, [](Arguments a, Heap& heap) { return a[0].is<const List*>() ? a[0] : heap.keep(List{a[0]}); }},
    {"slice", 4, slice_value},
    {"merge", 2, merge_dicts},
    {"without", 2, without_keys},
    {"flat", 1, on_known_items<flatten_lists>},
    {"sum", 1, on_known_items<sum_items>},
    {"min", 1, on_known_items<extreme_item<false>>},
    {"max", 1, on_known_items<extreme_item<true>>},
    {"sorted", 1, on_known_items<sorted_items>},
    {"unique", 1, on_known_items<unique_items>},
    {"int", 1, [](Arguments a, Heap&) { return a[0].is<std::int64_t>() ? a[0] : whole_number(a[0].number()); }},
    {"ceil", 1, [](Arguments a, Heap&) { return whole_number(std::ceil(a[0].number())); }},
    {"floor", 1, [](Arguments a, Heap&) { return whole_number(std::floor(a[0].number())); }},
    {"round", 1, [](Arguments a, Heap&) { return whole_number(std::nearbyint(a[0].number())); }},
    {"log", 1, [](Arguments a, Heap&) { return Value{std::log(a[0].number())}; }},
    {"log2", 1, [](Arguments a, Heap&) { return Value{std::log2(a[0].number())}; }},
    {"str", 1, to_text},
    {"lower", 1, [](Arguments a, Heap& heap) { return heap.keep(lower_case(a[0].text())); }},
    {"strip", 1, [](Arguments a, Heap&) { return Value{trim(a[0].text())}; }},
    {"split", 2, split_at},
};

}  // namespace

const FunctionInfo* find_function(std::string_view name) {
  for (const FunctionInfo& info : known_functions) {
    if (info.name == name) return &info;
  }
  return nullptr;
}

}  // namespace ckpt_doctor::architecture
