#include <array>
#include <ctime>

#include "formats/jinja/builtins.hpp"

namespace ckpt_doctor::jinja {
namespace {

Value range_of(Heap& heap, const Arguments& arguments) {
  constexpr std::int64_t most = 100'000;  // in Jinja's sandbox
  if (!arguments.named.empty() || arguments.listed.empty() || arguments.listed.size() > 3)
    raise("`range` takes one to three numbers");
  std::vector<std::int64_t> given = transformed(arguments.listed, &Value::whole);
  if (std::ranges::any_of(given, [](std::int64_t one) { return one < INT32_MIN || one > INT32_MAX; }))
    unsupported("such a large range");
  if (given.size() == 1) given.insert(given.begin(), 0);
  const std::int64_t step = given.size() == 3 ? given[2] : 1;
  if (step == 0) raise("the step of a range is zero");
  Values numbers;
  for (std::int64_t number = given[0]; step < 0 ? number > given[1] : number < given[1]; number += step) {
    if (std::ssize(numbers) == most)
      throw Failure{Failure::Kind::forbidden, "the sandbox allows no range above 100,000"};
    heap.budget.spend(1);
    numbers.emplace_back(number);
  }
  return heap.sequence(std::move(numbers), Sequence::Kind::range);
}

Value mapping_of(Heap& heap, bool is_namespace, const Arguments& arguments) {
  if (arguments.listed.size() > 1) raise("there are too many arguments");
  Mapping& mapping = heap.mapping();
  mapping.is_namespace = is_namespace;
  for (const Value& given : arguments.listed) {
    given.require_defined();
    if (given.is<Mapping*>() && given.dictionary() == nullptr) unsupported("copying a namespace");
    for (const Value& pair : items_of(
             heap, given.dictionary() != nullptr ? pairs_of(heap, *given.dictionary(), Sequence::Kind::list) : given)) {
      const Values both = items_of(heap, pair);
      if (both.size() != 2) raise("a dict is made of pairs");
      set_entry(heap, mapping, both[0], both[1]);
    }
  }
  for (const auto& [name, value] : arguments.named) set_entry(heap, mapping, Text{name}, value);
  return &mapping;
}

// One moment for the whole process, so that two renderings can be compared.
Value time_as(Heap& heap, const Arguments& arguments) {
  static const std::tm now = [] {
    const std::time_t seconds = std::time(nullptr);
    std::tm parts{};
    localtime_r(&seconds, &parts);
    return parts;
  }();
  std::string_view format = arguments.bind({"format"}, 1)[0].value_or(None()).plain_text();
  std::string text;
  for (std::size_t at = format.find('%'); at != std::string_view::npos; at = format.find('%')) {
    const std::string field(format.substr(at, format.substr(at).starts_with("%-") ? 3 : 2));
    if (field.size() < 2 || !has("aAbBdeFHIjmMpSTuwyY%", field.substr(field.size() - 1)))
      unsupported("that format of a date");
    std::array<char, 32> letters{};
    heap.append(text, format.substr(0, at));
    heap.append(text, {letters.data(), std::strftime(letters.data(), letters.size(), field.c_str(), &now)});
    format.remove_prefix(at + field.size());
  }
  heap.append(text, format);
  return heap.text(std::move(text));
}

}  // namespace

Value global_function(Heap& heap, std::string_view name) {
  if (is_one_of(name, {"lipsum", "cycler", "joiner"})) unsupported(fmt::format("the function `{}`", name));
  if (!is_one_of(name, {"range", "dict", "namespace", "raise_exception", "strftime_now"})) return Undefined{name};
  return heap.function({[&heap, name](const Arguments& arguments) {
    if (name == "range") return range_of(heap, arguments);
    if (name == "strftime_now") return time_as(heap, arguments);
    if (name != "raise_exception") return mapping_of(heap, name == "namespace", arguments);
    const Value message = arguments.bind({"message"}, 1)[0].value_or(None());
    throw Failure{Failure::Kind::refusal,
                  std::string(message.is<Text>() ? message.as<Text>().view.substr(0, 200) : "")};
  }});
}

}  // namespace ckpt_doctor::jinja
