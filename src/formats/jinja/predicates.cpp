#include <map>

#include "formats/jinja/builtins.hpp"

namespace ckpt_doctor::jinja {
namespace {

std::optional<bool> is_of_type(std::string_view name, const Value& value) {
  const bool is_loop = value.is<Function*>() && value.as<Function*>()->attribute;
  const bool has_items = value.is<Undefined>() || value.is<Text>() || value.dictionary() != nullptr;
  if (name == "defined" || name == "undefined") return value.is<Undefined>() == (name == "undefined");
  if (name == "string") return value.is<Text>();
  if (name == "none") return value.is<None>();
  if (name == "mapping") return value.dictionary() != nullptr;
  if (name == "iterable") return has_items || value.is<Sequence*>() || is_loop;
  if (name == "sequence") return has_items || value.indexable() != nullptr;
  if (name == "boolean") return value.is<bool>();
  if (name == "true" || name == "false") return value.is<bool>() && value.as<bool>() == (name == "true");
  if (name == "integer") return value.is<std::int64_t>();
  if (name == "float") return value.is<double>();
  if (name == "number") return value.is_number();
  if (name == "callable") return value.is<Function*>() || value.is<Undefined>();
  if (name == "escaped") return value.is<Text>() && value.as<Text>().is_markup;
  return std::nullopt;
}

std::string_view operator_behind(std::string_view name) {
  static const std::map<std::string_view, std::string_view> words{{"eq", "=="}, {"equalto", "=="},    {"ne", "!="},
                                                                  {"gt", ">"},  {"greaterthan", ">"}, {"ge", ">="},
                                                                  {"lt", "<"},  {"lessthan", "<"},    {"le", "<="}};
  if (const auto found = words.find(name); found != words.end()) return found->second;
  return is_one_of(name, {"==", "!=", "<", "<=", ">", ">=", "in"}) ? name : "";
}

}  // namespace

bool passes_test(Heap& heap, std::string_view name, const Value& value, const Arguments& arguments) {
  if (!arguments.named.empty()) unsupported("a test with named arguments");
  const auto only_argument = [&] { return arguments.bind({"other"}, 1)[0].value_or(None()); };
  const auto leaves = [&](const Value& divisor, std::int64_t rest) {
    return are_equal(heap, calculate(heap, "%", value, divisor), rest);
  };
  if (name == "divisibleby") return leaves(only_argument(), 0);
  if (const std::string_view word = operator_behind(name); !word.empty())
    return compare(heap, word, value, only_argument());
  if (name == "sameas") {
    const Value other = only_argument();
    if (value.index() == other.index() && !other.is<bool>() && !other.is<None>())
      unsupported("`sameas` on such values");
    return value.index() == other.index() && are_equal(heap, value, other);
  }
  if (name == "filter" || name == "test") unsupported(fmt::format("the test `{}`", name));
  const auto verdict = is_of_type(name, value);
  if (!verdict && !is_one_of(name, {"odd", "even", "lower", "upper"}))
    throw Failure{Failure::Kind::forbidden, fmt::format("there is no test `{}`", name.substr(0, 40))};
  static_cast<void>(arguments.bind({}));
  if (verdict) return *verdict;
  if (name == "odd" || name == "even") return leaves(std::int64_t{2}, name == "odd" ? 1 : 0);
  return call_string_method(heap, text_of(heap, value), name == "lower" ? "islower" : "isupper", {}).is_true();
}

}  // namespace ckpt_doctor::jinja
