#include "formats/jinja/builtins.hpp"

namespace ckpt_doctor::jinja {
namespace {

using MaybeValue = std::optional<Value>;

// What a path such as "function.name" leads to in an item.
Value at_path(Heap& heap, Value item, const MaybeValue& path, const MaybeValue& otherwise = std::nullopt) {
  if (!path || path->is<None>()) return item;
  if (!path->is<Text>()) unsupported("such a name of an attribute");
  if (has(path->plain_text(), ",")) unsupported("several attributes");
  for (const std::string_view part : split(path->plain_text(), '.')) {
    const auto number = parse_number(part);
    item = item_of(heap, item, number ? Value(static_cast<std::int64_t>(*number)) : Value(Text{part}));
    if (item.is<Undefined>() && otherwise && !otherwise->is<None>()) item = *otherwise;
  }
  return item;
}

Value key_of(Heap& heap, const Value& item, const MaybeValue& minds_case, const MaybeValue& path = std::nullopt) {
  const Value key = at_path(heap, item, path);
  return key.is<Text>() && !minds_case.value_or(false).is_true() ? apply_filter(heap, "lower", key, {}) : key;
}

// Python runs such a filter only when its result is used.
Value generator_of(Heap& heap, const std::function<void(Values&)>& fill) {
  Values items;
  std::optional<Failure> failure;
  try {
    fill(items);
  } catch (Failure& thrown) {
    // What it gave before it failed may be all that is used.
    if (thrown.kind == Failure::Kind::over_limit) throw;
    failure = std::move(thrown);
  }
  const Value generator = heap.sequence(std::move(items), Sequence::Kind::generator);
  generator.as<Sequence*>()->failure = std::move(failure);
  return generator;
}

Arguments without_first(Arguments arguments, std::size_t count) {
  arguments.listed.erase(arguments.listed.begin(), arguments.listed.begin() + static_cast<std::ptrdiff_t>(count));
  return arguments;
}

void map_items(Heap& heap, const Value& value, const Arguments& arguments, Values& results) {
  if (!value.is_true()) return;
  if (arguments.listed.empty()) {
    const auto given = arguments.bind({"attribute", "default"}, 1);
    for (const Value& item : items_of(heap, value)) results.push_back(at_path(heap, item, given[0], given[1]));
    return;
  }
  const Arguments rest = without_first(arguments, 1);
  for (const Value& item : items_of(heap, value))
    results.push_back(apply_filter(heap, arguments.listed[0].plain_text(), item, rest));
}

void select_items(Heap& heap, std::string_view name, const Value& value, const Arguments& arguments, Values& results) {
  if (!value.is_true()) return;
  const std::size_t test = name.ends_with("attr") ? 1 : 0;
  if (arguments.listed.size() < test) raise("the name of the attribute is missing");
  const bool has_test = arguments.listed.size() > test;
  const Arguments rest = has_test ? without_first(arguments, test + 1) : Arguments();
  for (const Value& item : items_of(heap, value)) {
    const Value subject = test == 1 ? at_path(heap, item, arguments.listed[0]) : item;
    const bool passes =
        has_test ? passes_test(heap, arguments.listed[test].plain_text(), subject, rest) : subject.is_true();
    if (passes == name.starts_with("select")) results.push_back(item);
  }
}

Value sorted_by(Heap& heap, const Values& items, const MaybeValue& is_reversed,
                const std::function<Value(const Value&)>& key) {
  const bool descends = is_reversed.value_or(false).is_true();
  auto pairs = transformed(items, [&](const Value& item) { return std::pair(key(item), item); });
  // Which pairs are compared depends on the algorithm, and only keys of one plain type always can be.
  const auto is_comparable = [&](const auto& pair) {
    return pairs[0].first.template is<Text>() ? pair.first.template is<Text>() : pair.first.is_whole();
  };
  if (pairs.size() > 1 && !std::ranges::all_of(pairs, is_comparable)) unsupported("sorting such values");
  std::ranges::stable_sort(pairs, [&](const auto& left, const auto& right) {
    return compare(heap, descends ? ">" : "<", left.first, right.first);
  });
  return heap.sequence(transformed(pairs, [](const auto& pair) { return pair.second; }));
}

Value sorted_pairs(Heap& heap, const Value& value, const Arguments& arguments) {
  const auto given = arguments.bind({"case_sensitive", "by", "reverse"});
  const std::string_view by = given[1].value_or(Text{"key"}).plain_text();
  value.require_defined();
  if (value.dictionary() == nullptr || !is_one_of(by, {"key", "value"}))
    raise("`dictsort` takes a dict, and sorts by key or value");
  return sorted_by(
      heap, items_of(heap, pairs_of(heap, *value.dictionary(), Sequence::Kind::list)), given[2],
      [&](const Value& pair) { return key_of(heap, pair.indexable()->items[by == "key" ? 0 : 1], given[0]); });
}

Value unique_items(Heap& heap, const Value& value, const Arguments& arguments) {
  const auto given = arguments.bind({"case_sensitive", "attribute"});
  return generator_of(heap, [&](Values& results) {
    Mapping seen;
    for (const Value& item : items_of(heap, value)) {
      set_entry(heap, seen, key_of(heap, item, given[0], given[1]), None());
      if (seen.entries.size() > results.size()) results.push_back(item);
    }
  });
}

Value extreme_item(Heap& heap, std::string_view word, const Value& value, const Arguments& arguments) {
  const auto given = arguments.bind({"case_sensitive", "attribute"});
  std::optional<std::pair<Value, Value>> best;
  for (const Value& item : items_of(heap, value)) {
    const Value key = key_of(heap, item, given[0], given[1]);
    if (!best || compare(heap, word, key, best->first)) best = {key, item};
  }
  return best ? best->second : Undefined();
}

Value joined(Heap& heap, const Value& value, const Arguments& arguments) {
  const auto given = arguments.bind({"d", "attribute"});
  const std::string_view separator = text_of(heap, given[0].value_or(Text{""}));
  const Values items = items_of(heap, value);
  std::string text;
  for (const Value& item : items) {
    if (&item != items.data()) heap.append(text, separator);
    heap.append(text, text_of(heap, at_path(heap, item, given[1])));
  }
  return heap.text(std::move(text));
}

Value sum_of_items(Heap& heap, const Value& value, const Arguments& arguments) {
  const auto given = arguments.bind({"attribute", "start"});
  Value sum = given[1].value_or(std::int64_t{0});
  if (sum.is<Text>()) raise("`sum` does not take strings");
  for (const Value& item : items_of(heap, value)) sum = calculate(heap, "+", sum, at_path(heap, item, given[0]));
  if (sum.is<double>()) unsupported("a sum of fractions");  // Python's versions round it differently
  return sum;
}

Value apply_plain_filter(Heap& heap, std::string_view name, const Value& value) {
  if (name == "items") {
    return generator_of(heap, [&](Values& results) {
      if (value.is<Undefined>()) return;
      if (value.dictionary() == nullptr) raise("`items` takes a dict, and got {}", value.type_name());
      results = items_of(heap, pairs_of(heap, *value.dictionary(), Sequence::Kind::list));
    });
  }
  const bool is_generator = value.type_name() == "generator";
  if (name == "reverse" && value.is<Text>()) return slice_of(heap, value, {None(), None(), std::int64_t{-1}});
  if (name == "last" && is_generator) raise("a generator has no last item");
  if (name == "first" && is_generator && value.is_true() && !value.as<Sequence*>()->items.empty())
    value.as<Sequence*>()->failure.reset();
  Values items = items_of(heap, value);
  if (name == "first" || name == "last")
    return items.empty() ? Undefined() : name == "first" ? items.front() : items.back();
  if (name == "reverse") std::ranges::reverse(items);
  return heap.sequence(std::move(items),
                       name == "list" || is_generator ? Sequence::Kind::list : Sequence::Kind::generator);
}

}  // namespace

std::optional<Value> apply_sequence_filter(Heap& heap, std::string_view name, const Value& value,
                                           const Arguments& arguments) {
  if (is_one_of(name, {"list", "first", "last", "reverse", "items"})) {
    static_cast<void>(arguments.bind({}));
    return apply_plain_filter(heap, name, value);
  }
  if (name == "join") return joined(heap, value, arguments);
  if (name == "map") return generator_of(heap, [&](Values& results) { map_items(heap, value, arguments, results); });
  if (is_one_of(name, {"select", "reject", "selectattr", "rejectattr"}))
    return generator_of(heap, [&](Values& results) { select_items(heap, name, value, arguments, results); });
  if (name == "dictsort") return sorted_pairs(heap, value, arguments);
  if (name == "unique") return unique_items(heap, value, arguments);
  if (name == "min" || name == "max") return extreme_item(heap, name == "min" ? "<" : ">", value, arguments);
  if (name == "sum") return sum_of_items(heap, value, arguments);
  if (name != "sort") return std::nullopt;
  const auto given = arguments.bind({"reverse", "case_sensitive", "attribute"});
  return sorted_by(heap, items_of(heap, value), given[0],
                   [&](const Value& item) { return key_of(heap, item, given[1], given[2]); });
}

}  // namespace ckpt_doctor::jinja
