#include <utility>

#include "formats/jinja/builtins.hpp"
#include "formats/jinja/letters.hpp"

namespace ckpt_doctor::jinja {
namespace {

std::string type_with_article(const Value& value) {
  return value.is<None>() ? "none" : fmt::format("a {}", value.type_name());
}

void require_hashable(Heap& heap, const Value& key) {
  const Heap::Level level(heap);
  const bool is_list = key.is<Sequence*>() && key.as<Sequence*>()->kind == Sequence::Kind::list;
  if (is_list || key.dictionary() != nullptr) raise("a {} cannot be a key", key.type_name());
  if (key.is<Sequence*>() && key.indexable() == nullptr) unsupported("such a key");
  if (key.indexable() == nullptr) return;
  for (const Value& item : key.indexable()->items) require_hashable(heap, item);
}

Value call_dictionary_method(Heap& heap, const Value& dictionary, std::string_view name, const Arguments& arguments) {
  const Mapping& mapping = *dictionary.dictionary();
  if (!arguments.named.empty()) raise("`{}` takes no named arguments", name);
  if (name == "get") {
    const auto given = arguments.bind({"key", "default"}, 1);
    const Value* found = find_entry(heap, mapping, given[0].value_or(None()));
    return found != nullptr ? *found : given[1].value_or(None());
  }
  if (name == "fromkeys") unsupported("the method `fromkeys`");
  if (!arguments.listed.empty()) raise("there are too many arguments");
  if (name == "copy") return dictionary;  // nothing can change either
  if (name == "items") return pairs_of(heap, mapping, Sequence::Kind::view);
  return heap.sequence(
      transformed(mapping.entries, [&](const auto& entry) { return name == "keys" ? entry.first : entry.second; }),
      Sequence::Kind::view);
}

Value call_list_method(Heap& heap, const Value& list, std::string_view name, const Arguments& arguments) {
  if (!arguments.named.empty() || arguments.listed.size() != (name == "copy" ? 0U : 1U)) unsupported("those arguments");
  if (name == "copy") return list;
  const Values& items = list.indexable()->items;
  const auto is_wanted = [&](const Value& item) { return are_equal(heap, item, arguments.listed[0]); };
  if (name == "count") return static_cast<std::int64_t>(std::ranges::count_if(items, is_wanted));
  const auto found = std::ranges::find_if(items, is_wanted);
  if (found == items.end()) raise("the value is not in the list");
  return static_cast<std::int64_t>(found - items.begin());
}

// What Python's getattr finds, as the sandbox lets it through.
std::optional<Value> own_attribute(Heap& heap, const Value& value, std::string_view name) {
  const auto method = [&](auto call) {
    return heap.function(
        {[&heap, value, name, call](const Arguments& arguments) { return call(heap, value, name, arguments); }});
  };
  if (name.starts_with("__")) return Undefined{name, true};
  if (value.is<Text>() && (is_string_method(name) || value.as<Text>().is_markup)) {
    static_cast<void>(value.plain_text());
    return method([](Heap& own, const Value& text, std::string_view word, const Arguments& arguments) {
      return call_string_method(own, text.plain_text(), word, arguments);
    });
  }
  if (value.dictionary() != nullptr) {
    if (is_one_of(name, {"clear", "pop", "popitem", "setdefault", "update"})) return Undefined{name, true};
    if (is_one_of(name, {"get", "items", "keys", "values", "copy", "fromkeys"})) return method(call_dictionary_method);
  } else if (value.is<Mapping*>()) {
    const Value* found = find_entry(heap, *value.as<Mapping*>(), Text{name});
    return found != nullptr ? std::optional(*found) : std::nullopt;
  } else if (value.indexable() != nullptr && value.indexable()->kind != Sequence::Kind::range) {
    const bool is_list = value.indexable()->kind == Sequence::Kind::list;
    if (is_list && is_one_of(name, {"append", "clear", "extend", "insert", "pop", "remove", "reverse", "sort"}))
      return Undefined{name, true};
    if (name == "count" || name == "index" || (is_list && name == "copy")) return method(call_list_method);
  } else if (value.is<Function*>() && value.as<Function*>()->attribute) {
    return value.as<Function*>()->attribute(name);
  } else if (!value.is<None>() && !value.is<Text>() &&
             is_one_of(name, {"real", "imag", "numerator", "denominator", "is_integer", "bit_length", "hex", "start",
                              "stop", "step", "count", "index", "name", "arguments", "caller", "close", "send",
                              "mapping", "fromkeys"})) {
    unsupported(fmt::format("`{}` of a {}", name, value.type_name()));
  }
  return std::nullopt;
}

// Python's rules for a bound that is absent, negative or out of range.
std::int64_t bound_of(const Value& bound, std::int64_t size, bool is_backwards, bool is_start) {
  const std::int64_t least = is_backwards ? -1 : 0;
  if (bound.is<None>()) return is_start == is_backwards ? size + least : least;
  return std::clamp(bound.whole() < 0 ? bound.whole() + size : bound.whole(), least, size + least);
}

}  // namespace

Values items_of(Heap& heap, const Value& value) {
  if (value.is<Undefined>()) return {};
  if (value.is<Text>()) {
    heap.budget.spend(value.plain_text().size());
    return transformed(letters_of(value.plain_text()), [](std::string_view letter) { return Value(Text{letter}); });
  }
  if (const Mapping* dictionary = value.dictionary()) {
    heap.budget.spend(dictionary->entries.size());
    return transformed(dictionary->entries, [](const auto& entry) { return entry.first; });
  }
  if (value.is<Function*>() && value.as<Function*>()->attribute) unsupported("a loop over `loop`");
  if (!value.is<Sequence*>()) raise("{} has no items to loop over", type_with_article(value));
  Sequence& sequence = *value.as<Sequence*>();
  if (sequence.kind == Sequence::Kind::generator && std::exchange(sequence.is_used, true))
    unsupported("using a generator twice");
  if (sequence.failure) throw Failure(*sequence.failure);
  heap.budget.spend(sequence.items.size());
  return sequence.items;
}

std::int64_t length_of(Heap& heap, const Value& value) {
  if (value.is<Undefined>()) return 0;
  if (value.is<Text>()) {
    heap.budget.scan(4 * value.as<Text>().view.size());
    return std::ssize(letters_of(value.as<Text>().view));
  }
  if (value.dictionary() != nullptr) return std::ssize(value.dictionary()->entries);
  if (value.is<Function*>() && value.as<Function*>()->attribute)
    return value.as<Function*>()->attribute("length").whole();
  if (!value.is<Sequence*>() || value.as<Sequence*>()->kind == Sequence::Kind::generator)
    raise("{} has no length", type_with_article(value));
  return std::ssize(value.as<Sequence*>()->items);
}

const Value* find_entry(Heap& heap, const Mapping& mapping, const Value& key) {
  require_hashable(heap, key);
  if (key.is<Text>() && mapping.places.size() == mapping.entries.size()) {
    heap.budget.scan(key.as<Text>().view.size() * 4);
    const auto found = mapping.places.find(key.as<Text>().view);
    return found != mapping.places.end() ? &mapping.entries[found->second].second : nullptr;
  }
  for (const auto& [known, value] : mapping.entries) {
    if (are_equal(heap, known, key)) return &value;
  }
  return nullptr;
}

void set_entry(Heap& heap, Mapping& mapping, const Value& key, const Value& value) {
  if (mapping.is_namespace && key.is<Text>() && key.as<Text>().view.starts_with('_'))
    throw Failure{Failure::Kind::unsupported,
                  "a name with a leading underscore in a namespace, which only transformers 4 takes"};
  const Value* known = find_entry(heap, mapping, key);
  if (known != nullptr) {
    heap.budget.scan(mapping.entries.size());
    for (auto& entry : mapping.entries) entry.second = &entry.second == known ? value : entry.second;
    return;
  }
  heap.reserve(6 * sizeof(Value));
  if (key.is<Text>()) mapping.places.emplace(key.as<Text>().view, mapping.entries.size());
  mapping.entries.emplace_back(key, value);
}

Value pairs_of(Heap& heap, const Mapping& mapping, Sequence::Kind kind) {
  const auto pair_of = [&](const auto& entry) {
    return heap.sequence({entry.first, entry.second}, Sequence::Kind::tuple);
  };
  return heap.sequence(transformed(mapping.entries, pair_of), kind);
}

Value attribute_of(Heap& heap, const Value& value, std::string_view name) {
  value.require_defined();
  if (const auto own = own_attribute(heap, value, name)) return *own;
  const Value* entry = value.dictionary() != nullptr ? find_entry(heap, *value.dictionary(), Text{name}) : nullptr;
  return entry != nullptr ? *entry : Undefined{name};
}

Value item_of(Heap& heap, const Value& value, const Value& key) {
  value.require_defined();
  if (value.dictionary() != nullptr && key.dictionary() == nullptr && key.type_name() != "list") {
    if (key.is<Sequence*>()) unsupported("such a key");
    if (const Value* entry = find_entry(heap, *value.dictionary(), key)) return *entry;
  }
  if (key.is<Text>()) return own_attribute(heap, value, key.as<Text>().view).value_or(Undefined{key.as<Text>().view});
  if (!key.is_whole() || (!value.is<Text>() && value.indexable() == nullptr)) return Undefined();
  const Values letters = value.is<Text>() ? items_of(heap, value) : Values();
  const Values& items = value.is<Text>() ? letters : value.indexable()->items;
  const std::int64_t place = key.whole() < 0 ? key.whole() + std::ssize(items) : key.whole();
  return place >= 0 && place < std::ssize(items) ? items[static_cast<std::size_t>(place)] : Undefined();
}

Value slice_of(Heap& heap, const Value& value, const Values& bounds) {
  value.require_defined();
  // Jinja gives an undefined value for such a slice of a constant, and otherwise raises.
  const auto is_odd = [](const Value& part) { return part.is<double>() || part.is<Text>(); };
  if (value.is<double>() || value.is<std::int64_t>() || std::ranges::any_of(bounds, is_odd))
    unsupported("such a slice");
  if (!value.is<Text>() && value.indexable() == nullptr) raise("{} cannot be sliced", type_with_article(value));
  const Values items = items_of(heap, value);
  const std::int64_t step =
      bounds[2].is<None>() ? 1 : std::clamp<std::int64_t>(bounds[2].whole(), INT32_MIN, INT32_MAX);
  if (step == 0) raise("the step of a slice is zero");
  const std::int64_t stop = bound_of(bounds[1], std::ssize(items), step < 0, false);
  Values kept;
  for (std::int64_t at = bound_of(bounds[0], std::ssize(items), step < 0, true); step < 0 ? at > stop : at < stop;
       at += step)
    kept.push_back(items[static_cast<std::size_t>(at)]);
  if (!value.is<Text>()) return heap.sequence(std::move(kept), value.indexable()->kind);
  std::string text;
  for (const Value& letter : kept) text += letter.plain_text();
  return heap.text(std::move(text));
}

}  // namespace ckpt_doctor::jinja
