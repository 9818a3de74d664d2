#include "formats/jinja/evaluator.hpp"

#include <charconv>

namespace ckpt_doctor::jinja {
namespace {

Value number_in(const Node& node) {
  std::string digits = lower_case(node.text);
  std::erase(digits, '_');
  const int base = digits.starts_with("0x") ? 16 : digits.starts_with("0o") ? 8 : digits.starts_with("0b") ? 2 : 10;
  const char* start = digits.data() + (base == 10 ? 0 : 2);
  const char* end = digits.data() + digits.size();
  std::int64_t whole = 0;
  double fraction = 0;
  const bool is_whole = node.kind == Node::Kind::integer;
  if ((is_whole ? std::from_chars(start, end, whole, base) : std::from_chars(start, end, fraction)).ec != std::errc())
    unsupported("such a large number");
  return is_whole ? Value(whole) : Value(fraction);
}

}  // namespace

Scope& Evaluator::new_scope(const Scope* outer) {
  heap.reserve(sizeof(Scope));
  return scopes_.emplace_back(Scope{outer});
}

void Evaluator::set(Scope& scope, std::string_view name, const Value& value) {
  heap.budget.scan(scope.variables.size() * 2);
  for (auto& variable : scope.variables) {
    if (variable.first != name) continue;
    variable.second = value;
    return;
  }
  heap.reserve(2 * sizeof(scope.variables[0]));
  scope.variables.emplace_back(name, value);
}

Value Evaluator::look_up(const Node& name, const Scope& scope) {
  const std::string_view word = name.text;
  if (is_one_of(word, {"true", "True", "false", "False"})) return word.size() == 4;
  if (word == "none" || word == "None") return None();
  if (word == "self") unsupported("the variable `self`");
  for (const Scope* level = &scope; level != nullptr; level = level->outer) {
    heap.budget.scan(level->variables.size() * (2 + word.size() / 16));
    for (const auto& [known, value] : level->variables) {
      if (known == word) return value;
    }
  }
  return global_function(heap, word);
}

Value Evaluator::collection(const Node& node, const Scope& scope) {
  Values items = transformed(node.parts, [&](const Node& part) { return evaluate(part, scope); });
  if (node.kind != Node::Kind::dictionary)
    return heap.sequence(std::move(items),
                         node.kind == Node::Kind::list ? Sequence::Kind::list : Sequence::Kind::tuple);
  Mapping& mapping = heap.mapping();
  for (std::size_t at = 0; at < items.size(); at += 2) set_entry(heap, mapping, items[at], items[at + 1]);
  return &mapping;
}

Value Evaluator::chain(const Node& node, const Scope& scope) {
  Value left = evaluate(node.parts[0], scope);
  for (const Node& part : std::span(node.parts).subspan(1)) {
    if (part.kind != Node::Kind::operation) {
      if (left.is_true() == (node.kind == Node::Kind::any)) break;
      left = evaluate(part, scope);
      continue;
    }
    const Value right = evaluate(part.parts[0], scope);
    offset = part.offset;
    if (node.kind == Node::Kind::comparison && !compare(heap, part.text, left, right)) return false;
    left = node.kind == Node::Kind::comparison ? right : calculate(heap, part.text, left, right);
  }
  return node.kind == Node::Kind::comparison ? true : left;
}

Value Evaluator::with_prefix(const Node& prefix, const Value& value) {
  if (prefix.text == "not") return !value.is_true();
  offset = prefix.offset;
  if (value.is<double>()) return prefix.text == "-" ? -value.number() : value.number();
  return calculate(heap, prefix.text, std::int64_t{0}, value.whole());
}

Arguments Evaluator::arguments_of(const Node& call, const Scope& scope) {
  Arguments arguments;
  for (const Node& part : call.parts) {
    const bool is_plain = part.kind != Node::Kind::keyword && part.kind != Node::Kind::spread;
    const Value value = evaluate(is_plain ? part : part.parts[0], scope);
    if (is_plain) {
      arguments.listed.push_back(value);
    } else if (part.kind == Node::Kind::keyword) {
      arguments.named.emplace_back(part.text, value);
    } else if (part.text == "*") {
      std::ranges::copy(items_of(heap, value), std::back_inserter(arguments.listed));
    } else {
      if (value.dictionary() == nullptr) raise("`**` takes a dict");
      for (const auto& [key, item] : value.dictionary()->entries) {
        heap.budget.spend(arguments.named.size());
        if (std::ranges::count(arguments.named, key.plain_text(), [](const auto& entry) { return entry.first; }) > 0)
          raise("an argument is given twice");
        arguments.named.emplace_back(key.plain_text(), item);
      }
    }
  }
  offset = call.offset;
  return arguments;
}

Value Evaluator::apply_steps(Value value, std::span<const Node> steps, const Scope& scope, const Value* caller) {
  for (const Node& step : steps) {
    heap.budget.spend(1);
    offset = step.offset;
    if (step.kind == Node::Kind::attribute) {
      value = attribute_of(heap, value, step.text);
    } else if (step.kind == Node::Kind::prefix) {
      value = with_prefix(step, value);
    } else if (step.kind == Node::Kind::item) {
      value = item_of(heap, value, arguments_of(step, scope).listed[0]);
    } else if (step.kind == Node::Kind::slice) {
      value = slice_of(heap, value, arguments_of(step, scope).listed);
    } else if (step.kind == Node::Kind::filter) {
      value = apply_filter(heap, step.text, value, arguments_of(step, scope));
    } else if (step.kind == Node::Kind::test) {
      value = passes_test(heap, step.text, value, arguments_of(step, scope));
    } else {
      Arguments arguments = arguments_of(step, scope);
      if (caller != nullptr && &step == &steps.back()) arguments.named.emplace_back("caller", *caller);
      value.require_defined();
      if (!value.is<Function*>()) raise("a {} cannot be called", value.type_name());
      value = value.as<Function*>()->call(arguments);
    }
  }
  return value;
}

Value Evaluator::evaluate(const Node& node, const Scope& scope) {
  const Heap::Level level(heap);
  offset = node.is_absent() ? offset : node.offset;
  switch (node.kind) {
    case Node::Kind::absent:
      return None();
    case Node::Kind::string:
      return Text{node.text};
    case Node::Kind::integer:
    case Node::Kind::fraction:
      heap.budget.scan(node.text.size());
      return number_in(node);
    case Node::Kind::name:
      return look_up(node, scope);
    case Node::Kind::list:
    case Node::Kind::tuple:
    case Node::Kind::dictionary:
      return collection(node, scope);
    case Node::Kind::conditional:
      if (evaluate(node.parts[1], scope).is_true()) return evaluate(node.parts[0], scope);
      return node.parts[2].is_absent() ? Undefined() : evaluate(node.parts[2], scope);
    case Node::Kind::prefix:
      return with_prefix(node, evaluate(node.parts[0], scope));
    case Node::Kind::steps:
      return apply_steps(evaluate(node.parts[0], scope), std::span(node.parts).subspan(1), scope);
    case Node::Kind::unsupported:
      unsupported(node.text);
    default:
      return chain(node, scope);
  }
}

}  // namespace ckpt_doctor::jinja
