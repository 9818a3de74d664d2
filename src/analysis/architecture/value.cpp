#include "analysis/architecture/value.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <limits>
#include <nlohmann/json.hpp>

#include "analysis/architecture/table.hpp"

namespace ckpt_doctor::architecture {
namespace {

constexpr std::size_t most_steps = 10'000'000;
constexpr std::size_t steps_per_kept_item = 8;
constexpr std::int64_t longest_list = 100'000;
constexpr int deepest_list = 8;

[[noreturn]] void reject_too_large() { throw Undecidable("the config describes a model too large to list"); }

template <typename T>
T held_as(const Value& value, std::string_view wanted) {
  if (!value.is<T>()) value.reject(wanted);
  return std::get<T>(value.data);
}

}  // namespace

void Value::reject(std::string_view wanted) const {
  if (is<Unknown>()) throw Undecidable("the table cannot compute this model's layout");
  throw Undecidable(fmt::format("{} is not {}", origin ? "the config's " + *origin : "a value of the config", wanted));
}

std::int64_t Value::integer() const {
  return is<bool>() ? std::int64_t{std::get<bool>(data)} : held_as<std::int64_t>(*this, "an integer");
}
double Value::number() const {
  return is_integer() ? static_cast<double>(integer()) : held_as<double>(*this, "a number");
}
std::string_view Value::text() const { return held_as<std::string_view>(*this, "a string"); }
const List& Value::list() const { return *held_as<const List*>(*this, "a list"); }
const Dict& Value::dict() const { return *held_as<const Dict*>(*this, "an object"); }
Config& Value::config() const { return *held_as<Config*>(*this, "a model's config"); }

void Heap::spend(std::size_t steps) {
  spent_ += steps;
  if (spent_ > most_steps) reject_too_large();
}

std::size_t Heap::list_size(std::int64_t count) {
  if (count > longest_list) reject_too_large();
  return static_cast<std::size_t>(std::max<std::int64_t>(count, 0));
}

Value Heap::keep(List list) {
  spend(steps_per_kept_item * (list.size() + 1));
  return {&lists_.emplace_back(std::move(list))};
}

Value Heap::keep(Dict dict) {
  spend(steps_per_kept_item * (dict.changes.size() + 1));
  return {&dicts_.emplace_back(std::move(dict))};
}

Value Heap::keep(std::string text) { return {std::string_view(*keep_pointer(std::move(text)))}; }

const std::string* Heap::keep_pointer(std::string pointer) {
  spend(steps_per_kept_item + pointer.size());
  return &texts_.emplace_back(std::move(pointer));
}

Value Heap::from_json(const nlohmann::json& json, std::string pointer, int depth) {
  Value value{nullptr};
  if (json.is_boolean()) {
    value = {json.get<bool>()};
  } else if (json.is_number_float() ||
             (json.is_number_unsigned() && json.get<std::uint64_t>() > std::numeric_limits<std::int64_t>::max())) {
    value = {json.get<double>()};
  } else if (json.is_number()) {
    value = {json.get<std::int64_t>()};
  } else if (json.is_string()) {
    value = {std::string_view(json.get_ref<const std::string&>())};
  } else if (json.is_object()) {
    value = keep(Dict{&json, pointer, {}});
  } else if (json.is_array()) {
    if (depth > deepest_list) throw Undecidable("the config nests lists too deeply");
    List items(list_size(static_cast<std::int64_t>(json.size())));
    for (std::size_t at = 0; at < items.size(); ++at) {
      items[at] = from_json(json[at], fmt::format("{}/{}", pointer, at), depth + 1);
    }
    value = keep(std::move(items));
  }
  value.origin = keep_pointer(std::move(pointer));
  return value;
}

Value Heap::find(const Dict& dict, const Value& key) {
  for (auto change = dict.changes.rbegin(); change != dict.changes.rend(); ++change) {
    if (equal(change->first, key)) return change->second;
  }
  if (!dict.object || !key.is<std::string_view>()) return {Absent{}};
  const std::string name(key.text());
  const auto member = dict.object->find(name);
  return member == dict.object->end() ? Value{Absent{}} : from_json(*member, dict.pointer + "/" + name);
}

std::vector<Value> Heap::keys(const Dict& dict) {
  std::vector<Value> names;
  if (dict.object) {
    spend(dict.object->size());
    for (auto member = dict.object->begin(); member != dict.object->end(); ++member) {
      names.push_back({std::string_view(member.key())});
    }
  }
  for (const auto& change : dict.changes) {
    std::erase_if(names, [&](const Value& name) { return equal(name, change.first); });
    if (!change.second.is<Absent>()) names.push_back(change.first);
  }
  return names;
}

bool Heap::equal(const Value& left, const Value& right) {
  spend(1);
  if (left.is_integer() && right.is_integer()) return left.integer() == right.integer();
  if (left.is_number() && right.is_number()) return left.number() == right.number();
  if (left.data.index() != right.data.index()) return false;
  if (left.is<std::string_view>()) return left.text() == right.text();
  if (left.is<const List*>()) {
    return std::equal(left.list().begin(), left.list().end(), right.list().begin(), right.list().end(),
                      [&](const Value& a, const Value& b) { return equal(a, b); });
  }
  if (left.is<const Dict*>() || left.is<Config*>()) {
    if (left.is<const Dict*>() && !(is_true(left) && is_true(right))) return is_true(left) == is_true(right);
    throw Undecidable("the table cannot compare objects of the config");
  }
  return true;
}

bool Heap::is_true(const Value& value) {
  if (value.is_number()) return value.number() != 0;
  if (value.is<std::string_view>()) return !value.text().empty();
  if (value.is<const List*>()) return !value.list().empty();
  if (value.is<const Dict*>()) return !keys(value.dict()).empty();
  return !value.is<std::nullptr_t>();
}

}  // namespace ckpt_doctor::architecture
