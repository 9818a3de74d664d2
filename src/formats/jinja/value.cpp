#include "formats/jinja/value.hpp"

#include <array>

#include "base/limits.hpp"

namespace ckpt_doctor::jinja {
namespace {

void stay_within(const limits::Limit& limit, std::uint64_t amount) {
  if (amount > limit.most) throw Failure{Failure::Kind::over_limit, limit.complaint()};
}

}  // namespace

void unsupported(std::string_view what) { throw Failure{Failure::Kind::unsupported, std::string(what)}; }

bool Value::is_true() const {
  if (is<Undefined>() || is<None>()) return false;
  if (is_number()) return number() != 0;
  if (is<Text>()) return !as<Text>().view.empty();
  if (is<Sequence*>()) return as<Sequence*>()->kind == Sequence::Kind::generator || !as<Sequence*>()->items.empty();
  return dictionary() == nullptr || !dictionary()->entries.empty();
}

const Sequence* Value::indexable() const {
  return is<Sequence*>() && as<Sequence*>()->kind <= Sequence::Kind::range ? as<Sequence*>() : nullptr;
}

const Mapping* Value::dictionary() const {
  return is<Mapping*>() && !as<Mapping*>()->is_namespace ? as<Mapping*>() : nullptr;
}

std::string_view Value::type_name() const {
  constexpr std::array types{"undefined", "none", "bool", "int", "float", "str", "", "dict", "function"};
  constexpr std::array sequences{"list", "tuple", "range", "view", "generator"};
  if (is<Sequence*>()) return sequences.at(static_cast<std::size_t>(as<Sequence*>()->kind));
  return is<Mapping*>() && dictionary() == nullptr ? "namespace" : types.at(index());
}

void Value::require_defined() const {
  if (!is<Undefined>()) return;
  const std::string_view name = as<Undefined>().name.substr(0, 40);
  if (as<Undefined>().is_forbidden)
    throw Failure{Failure::Kind::forbidden, fmt::format("the sandbox of transformers forbids `{}`", name)};
  raise("{} is undefined", name.empty() ? "a value" : fmt::format("`{}`", name));
}

std::int64_t Value::whole() const {
  require_defined();
  if (!is_whole()) raise("expected a whole number, and got {}", type_name());
  return is<bool>() ? static_cast<std::int64_t>(as<bool>()) : as<std::int64_t>();
}

double Value::number() const { return is<double>() ? as<double>() : static_cast<double>(whole()); }

std::string_view Value::plain_text() const {
  require_defined();
  if (!is<Text>()) raise("expected a string, and got {}", type_name());
  if (as<Text>().is_markup) unsupported("that use of a text which is marked as safe");
  return as<Text>().view;
}

std::vector<std::optional<Value>> Arguments::bind(std::initializer_list<std::string_view> parameters,
                                                  std::size_t needed) const {
  if (listed.size() > parameters.size()) raise("there are too many arguments");
  std::vector<std::optional<Value>> bound(listed.begin(), listed.end());
  bound.resize(parameters.size());
  for (const auto& [name, value] : named) {
    const auto place =
        static_cast<std::size_t>(std::find(parameters.begin(), parameters.end(), name) - parameters.begin());
    if (place == bound.size() || bound[place]) raise("the argument `{}` is not expected", name.substr(0, 40));
    bound[place] = value;
  }
  for (std::size_t place = 0; place < needed; ++place) {
    if (!bound[place]) raise("an argument is missing");
  }
  return bound;
}

void Budget::spend(std::uint64_t steps) { stay_within(limits::template_steps, steps_ += steps); }

void Heap::reserve(std::uint64_t bytes) {
  stay_within(limits::template_memory, bytes);
  stay_within(limits::template_memory, size_ += bytes);
  budget.spend(1 + bytes / 64);
}

void Heap::append(std::string& text, std::string_view more) {
  stay_within(limits::template_output, text.size() + more.size());
  budget.scan(more.size());
  text += more;
}

Value Heap::text(std::string letters, bool is_markup) {
  reserve(sizeof(std::string) + letters.capacity());
  return Text{texts_.emplace_back(std::move(letters)), is_markup};
}

Value Heap::sequence(Values items, Sequence::Kind kind) {
  reserve(sizeof(Sequence) + items.capacity() * sizeof(Value));
  return &sequences_.emplace_back(Sequence{kind, std::move(items)});
}

Mapping& Heap::mapping() {
  reserve(sizeof(Mapping));
  return mappings_.emplace_back();
}

Value Heap::function(Function function) {
  reserve(2 * sizeof(Function));
  return &functions_.emplace_back(std::move(function));
}

Heap::Level::Level(Heap& heap) : heap_(heap) {
  heap.budget.spend(1);
  stay_within(limits::template_calls, ++heap.depth_);
}

}  // namespace ckpt_doctor::jinja
