#include <cmath>

#include "formats/jinja/builtins.hpp"

namespace ckpt_doctor::jinja {
namespace {

[[noreturn]] void refuse_operands(std::string_view word, const Value& left, const Value& right) {
  left.require_defined();
  right.require_defined();
  raise("`{}` does not take {} and {}", word, left.type_name(), right.type_name());
}

bool is_view(const Value& value) {
  return value.is<Sequence*>() && value.as<Sequence*>()->kind == Sequence::Kind::view;
}

// A list or a tuple.
bool is_concrete(const Value& value) {
  return value.indexable() != nullptr && value.indexable()->kind != Sequence::Kind::range;
}

bool are_alike(const Value& left, const Value& right) {
  return is_concrete(left) && is_concrete(right) && left.indexable()->kind == right.indexable()->kind;
}

template <typename Type>
bool holds(std::string_view word, const Type& left, const Type& right) {
  return word == "<" ? left < right : word == "<=" ? left <= right : word == ">" ? left > right : left >= right;
}

bool are_ordered(Heap& heap, std::string_view word, const Value& left, const Value& right) {
  const Heap::Level level(heap);
  if (left.is_whole() && right.is_whole()) return holds(word, left.whole(), right.whole());
  if (left.is_number() && right.is_number()) return holds(word, left.number(), right.number());
  if (left.is<Text>() && right.is<Text>()) {
    heap.budget.scan(left.as<Text>().view.size());
    return holds(word, left.as<Text>().view, right.as<Text>().view);
  }
  if (is_view(left) || is_view(right)) unsupported("comparing the keys or items of dictionaries");
  if (!are_alike(left, right)) refuse_operands(word, left, right);
  const Values& first = left.indexable()->items;
  const Values& second = right.indexable()->items;
  const auto [one, other] =
      std::ranges::mismatch(first, second, [&](const Value& a, const Value& b) { return are_equal(heap, a, b); });
  return one != first.end() && other != second.end() ? are_ordered(heap, word, *one, *other)
                                                     : holds(word, first.size(), second.size());
}

bool is_in(Heap& heap, const Value& item, const Value& container) {
  if (container.is<Text>()) {
    if (!item.is<Text>()) refuse_operands("in", item, container);
    return find_text(heap, container.as<Text>().view, item.as<Text>().view) != std::string_view::npos;
  }
  if (container.dictionary() != nullptr) return find_entry(heap, *container.dictionary(), item) != nullptr;
  if (is_view(container) && (item.is<Sequence*>() || item.is<Mapping*>())) unsupported("that use of `in`");
  return std::ranges::any_of(items_of(heap, container), [&](const Value& one) { return are_equal(heap, one, item); });
}

Value with_wholes(std::string_view word, std::int64_t left, std::int64_t right) {
  std::int64_t result = word == "**" ? 1 : 0;
  bool overflows = left == INT64_MIN;
  if (word == "+") overflows = __builtin_add_overflow(left, right, &result);
  if (word == "-") overflows = __builtin_sub_overflow(left, right, &result);
  if (word == "*") overflows = __builtin_mul_overflow(left, right, &result);
  if (word == "**") overflows = right > 64;
  for (std::int64_t count = 0; word == "**" && count < right && !overflows; ++count)
    overflows = __builtin_mul_overflow(result, left, &result);
  if (overflows) unsupported("a number of more than 64 bits");
  if (word != "//" && word != "%") return result;
  // Python rounds down, and C++ towards zero.
  const bool is_rounded_up = left % right != 0 && (left < 0) != (right < 0);
  return word == "//" ? left / right - (is_rounded_up ? 1 : 0) : left % right + (is_rounded_up ? right : 0);
}

Value with_numbers(std::string_view word, const Value& left, const Value& right) {
  if (is_one_of(word, {"/", "//", "%"}) && right.number() == 0) raise("division by zero");
  if (left.is_whole() && right.is_whole() && word != "/" && (word != "**" || (right.whole() >= 0 && left.whole() >= 0)))
    return with_wholes(word, left.whole(), right.whole());
  if (word == "+") return left.number() + right.number();
  if (word == "-") return left.number() - right.number();
  if (word == "*") return left.number() * right.number();
  if (word == "/") return left.number() / right.number();
  unsupported(fmt::format("`{}` on such numbers", word));
}

Value repeated(Heap& heap, const Value& value, std::int64_t times) {
  const std::size_t size = value.is<Text>() ? value.as<Text>().view.size() : value.indexable()->items.size();
  if (times > INT32_MAX && size == 0) unsupported("such a count");
  std::string text;
  Values items;
  for (std::int64_t count = 0; count < times && size > 0; ++count) {
    if (value.is<Text>()) {
      heap.append(text, value.as<Text>().view);
    } else {
      heap.reserve(size * sizeof(Value));
      items.insert(items.end(), value.indexable()->items.begin(), value.indexable()->items.end());
    }
  }
  return value.is<Text>() ? heap.text(std::move(text), value.as<Text>().is_markup)
                          : heap.sequence(std::move(items), value.indexable()->kind);
}

Value joined_texts(Heap& heap, std::string_view left, std::string_view right, bool is_markup = false) {
  std::string text;
  text.reserve(left.size() + right.size());
  heap.append(text, left);
  heap.append(text, right);
  return heap.text(std::move(text), is_markup);
}

Value sum_of(Heap& heap, const Value& left, const Value& right) {
  if (left.is<Text>() && right.is<Text>()) {
    const Text& first = left.as<Text>();
    const Text& second = right.as<Text>();
    if (first.is_markup || second.is_markup)
      return joined_texts(heap, escaped(heap, first), escaped(heap, second), true);
    return joined_texts(heap, first.view, second.view);
  }
  if (!are_alike(left, right)) refuse_operands("+", left, right);
  Values items = left.indexable()->items;
  items.insert(items.end(), right.indexable()->items.begin(), right.indexable()->items.end());
  return heap.sequence(std::move(items), left.indexable()->kind);
}

}  // namespace

std::size_t find_text(Heap& heap, std::string_view text, std::string_view part) {
  // A naive search may compare the whole part wherever its first byte stands.
  const auto starts = part.empty() ? 0 : static_cast<std::uint64_t>(std::ranges::count(text, part[0]));
  heap.budget.scan(text.size() + starts * part.size());
  return text.find(part);
}

bool are_equal(Heap& heap, const Value& left, const Value& right) {
  const Heap::Level level(heap);
  if (left.is_whole() && right.is_whole()) return left.whole() == right.whole();
  if (left.is_number() && right.is_number()) return left.number() == right.number();
  if (left.index() != right.index()) return false;
  if (left.is<Text>()) {
    if (left.as<Text>().view.size() == right.as<Text>().view.size()) heap.budget.scan(left.as<Text>().view.size());
    return left.as<Text>().view == right.as<Text>().view;
  }
  if (left.is<Function*>() || (is_view(left) && is_view(right)))
    unsupported(fmt::format("comparing a {}", left.type_name()));
  if (left.indexable() != nullptr && right.indexable() != nullptr)
    return left.indexable()->kind == right.indexable()->kind &&
           std::ranges::equal(left.indexable()->items, right.indexable()->items,
                              [&](const Value& one, const Value& other) { return are_equal(heap, one, other); });
  if (left.is<Sequence*>()) return left.as<Sequence*>() == right.as<Sequence*>();
  if (!left.is<Mapping*>()) return true;
  if (left.dictionary() == nullptr || right.dictionary() == nullptr) return left.as<Mapping*>() == right.as<Mapping*>();
  return left.dictionary()->entries.size() == right.dictionary()->entries.size() &&
         std::ranges::all_of(left.dictionary()->entries, [&](const auto& entry) {
           const Value* other = find_entry(heap, *right.dictionary(), entry.first);
           return other != nullptr && are_equal(heap, entry.second, *other);
         });
}

bool compare(Heap& heap, std::string_view word, const Value& left, const Value& right) {
  if (word == "==" || word == "!=") return are_equal(heap, left, right) == (word == "==");
  if (word == "in" || word == "not in") return is_in(heap, left, right) == (word == "in");
  return are_ordered(heap, word, left, right);
}

Value calculate(Heap& heap, std::string_view word, const Value& left, const Value& right) {
  if (word == "~") {
    const std::string_view first = text_of(heap, left);
    return joined_texts(heap, first, text_of(heap, right));
  }
  if (left.is_number() && right.is_number()) return with_numbers(word, left, right);
  if (word == "+") return sum_of(heap, left, right);
  if (word == "%" && left.is<Text>()) return formatted(heap, left.plain_text(), right);
  if (word == "*" && right.is_whole() && (left.is<Text>() || is_concrete(left)))
    return repeated(heap, left, right.whole());
  if (word == "*" && left.is_whole() && (right.is<Text>() || is_concrete(right)))
    return repeated(heap, right, left.whole());
  if (word == "-" && (is_view(left) || is_view(right))) unsupported("the difference of keys");
  refuse_operands(word, left, right);
}

}  // namespace ckpt_doctor::jinja
