#include "analysis/architecture/evaluator.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <unordered_set>
#include <utility>

namespace ckpt_doctor::architecture {
namespace {

constexpr std::size_t steps_per_config = 1000;
// Reading an attribute recurses into nested configs, so their depth bounds the stack.
constexpr std::size_t longest_config_pointer = 200;

const Row* field_row(const Schema& schema, std::string_view name) {
  const auto row =
      std::find_if(schema.fields.begin(), schema.fields.end(), [&](const Row& field) { return field[1] == name; });
  return row == schema.fields.end() ? nullptr : &*row;
}

std::string_view canonical_name(const Schema& schema, std::string_view name) {
  const Row* row = field_row(schema, name);
  return row && (*row)[0] == "alias" ? (*row)[2] : name;
}

std::size_t position_in(const Value& sequence, std::size_t size, std::int64_t index) {
  const auto count = static_cast<std::int64_t>(size);
  if (index < -count || index >= count) sequence.reject("long enough");
  return static_cast<std::size_t>(index < 0 ? index + count : index);
}

std::string_view tie_flag_read_by(const Expression& expression) {
  if (expression.kind != Expression::Kind::get) return {};
  const Value& key = expression.arguments[1]->constant;
  const std::string_view name = key.is<std::string_view>() ? key.text() : "";
  return name.starts_with("tie_") || name.starts_with("share_") ? name : "";
}

// Puts a variable back when its loop ends, also by an exception.
class SavedVariable {
 public:
  explicit SavedVariable(Value& variable) : variable_(variable), outer_(variable) {}
  SavedVariable(const SavedVariable&) = delete;
  SavedVariable& operator=(const SavedVariable&) = delete;
  ~SavedVariable() { variable_ = outer_; }
  void set(const Value& value) { variable_ = value; }

 private:
  Value& variable_;
  Value outer_;
};

}  // namespace

Config& Evaluator::load(std::string_view config_class, const nlohmann::json& config) {
  return instantiate(config_class, heap_.from_json(config, "").dict());
}

Config& Evaluator::load(const nlohmann::json& object) {
  return configs_.emplace_back(Config{&schemas_[""], &heap_.from_json(object, "").dict(), {}, {}});
}

Config& Evaluator::instantiate(std::string_view config_class, const Dict& raw) {
  auto schema = schemas_.find(config_class);
  if (schema == schemas_.end()) {
    std::optional<Record> rows = find_record(release_, "config", config_class);
    if (!rows) throw Undecidable(fmt::format("the table does not describe {}", config_class));
    Record fields = shared_record(rows->at(0)[1]);
    schema = schemas_.emplace(config_class, Schema{config_class, std::move(*rows), std::move(fields)}).first;
  }
  if (raw.pointer.size() > longest_config_pointer) throw Undecidable("the config nests models too deeply");
  heap_.spend(steps_per_config);
  return configs_.emplace_back(Config{&schema->second, &raw, {}, {}});
}

Value Evaluator::attribute(Config& config, std::string_view name) {
  if (const auto known = config.attributes.find(name); known != config.attributes.end()) return known->second;
  if (const std::string_view real = canonical_name(*config.schema, name); real != name) {
    if (const auto known = config.attributes.find(real); known != config.attributes.end()) return known->second;
    name = real;
  }
  const Row* row = field_row(*config.schema, name);
  const std::string_view kind = row ? (*row)[0] : "";
  Value value = kind == "field" ? evaluate(parser_.parse((*row)[2]), config) : heap_.find(*config.raw, {name});
  if (kind == "default" && value.is<Absent>()) {
    value = evaluate(parser_.parse((*row)[2]), config);
    if (config.raw->object && !value.origin) {
      value.origin = heap_.keep_pointer(fmt::format("{}/{}", config.raw->pointer, name));
    }
  }
  return config.attributes[name] = value;
}

Value Evaluator::as_dict(Config& config) {
  for (const Row& row : config.schema->fields) {
    try {
      attribute(config, row[1]);
    } catch (const Undecidable&) {
      config.attributes[row[1]] = {};  // It matters only if something reads it.
    }
  }
  Dict fields = *config.raw;
  for (const auto& [name, value] : config.attributes) fields.changes.emplace_back(Value{name}, value);
  return heap_.keep(std::move(fields));
}

Value Evaluator::evaluate(const Expression& expression, Config& self) {
  if (expression.kind == Expression::Kind::constant) return expression.constant;
  if (expression.kind == Expression::Kind::variable) return variables_[expression.variable];
  if (expression.free_variables != 0) return compute(expression, self);
  if (const auto known = self.results.find(&expression); known != self.results.end()) return known->second;
  const Value value = compute(expression, self);
  return self.results[&expression] = value;
}

Value Evaluator::compute(const Expression& expression, Config& self) {
  heap_.spend(1);
  switch (expression.kind) {
    case Expression::Kind::self:
      return {&self};
    case Expression::Kind::raw:
      return {self.raw};
    case Expression::Kind::choice:
    case Expression::Kind::both:
    case Expression::Kind::either:
      return decide(expression, self);
    case Expression::Kind::get:
    case Expression::Kind::has:
      return access(expression, self);
    case Expression::Kind::map:
    case Expression::Kind::fold:
      return repeat(expression, self);
    default:
      List arguments;
      arguments.reserve(expression.arguments.size());
      for (const Expression* argument : expression.arguments) arguments.push_back(evaluate(*argument, self));
      return combine(expression, arguments);
  }
}

Value Evaluator::combine(const Expression& expression, const List& arguments) {
  if (expression.kind == Expression::Kind::list) return heap_.keep(arguments);
  if (expression.kind == Expression::Kind::dict) {
    Dict dict;
    for (std::size_t at = 1; at < arguments.size(); at += 2)
      dict.changes.emplace_back(arguments[at - 1], arguments[at]);
    return heap_.keep(std::move(dict));
  }
  const auto needed_end = arguments.end() - (expression.kind == Expression::Kind::put ? 1 : 0);
  if (std::any_of(arguments.begin(), needed_end, [](const Value& value) { return value.is<Unknown>(); })) return {};
  switch (expression.kind) {
    case Expression::Kind::function:
      return expression.function(arguments, heap_);
    case Expression::Kind::put:
      return put(arguments[0], arguments[1], arguments[2]);
    case Expression::Kind::config:
      return {&instantiate(arguments[0].text(), arguments[1].dict())};
    case Expression::Kind::fields:
      return as_dict(arguments[0].config());
    case Expression::Kind::class_name:
      return {arguments[0].config().schema->class_name};
    case Expression::Kind::config_of_type:
      if (const auto type = find_record(release_, "type", arguments[0].text())) return {type->at(0)[0]};
      arguments[0].reject("a model type that transformers knows");
    default:
      throw BrokenTable("the table has a step where a value belongs");
  }
}

Value Evaluator::decide(const Expression& expression, Config& self) {
  const Value test = evaluate(*expression.arguments[0], self);
  if (test.is<Unknown>()) return {};
  const bool holds = heap_.is_true(test);
  if (expression.kind == Expression::Kind::choice) return evaluate(*expression.arguments[holds ? 1 : 2], self);
  return holds == (expression.kind == Expression::Kind::both) ? evaluate(*expression.arguments[1], self) : test;
}

Value Evaluator::access(const Expression& expression, Config& self) {
  const Value holder = evaluate(*expression.arguments[0], self);
  const Value key = evaluate(*expression.arguments[1], self);
  const Value found = item(holder, key);
  if (expression.kind == Expression::Kind::has) return found.is<Unknown>() ? found : Value{!found.is<Absent>()};
  if (!found.is<Absent>()) return found;
  const std::string_view name = key.is<std::string_view>() ? key.text() : "";
  if (expression.arguments.size() == 2) {
    if (name.empty()) holder.reject("a list");
    throw Undecidable(fmt::format("the config lacks {}", name));
  }
  Value fallback = evaluate(*expression.arguments[2], self);
  if (expression.arguments[2]->kind == Expression::Kind::constant && holder.is<const Dict*>() && holder.dict().object) {
    fallback.origin = heap_.keep_pointer(fmt::format("{}/{}", holder.dict().pointer, name));
  }
  return fallback;
}

Value Evaluator::item(const Value& holder, const Value& key) {
  if (holder.is<Unknown>() || key.is<Unknown>()) return {};
  if (holder.is<const Dict*>()) return heap_.find(holder.dict(), key);
  if (holder.is<Config*>()) return attribute(holder.config(), key.text());
  if (!key.is_integer()) return {Absent{}};
  if (holder.is<const List*>()) return holder.list()[position_in(holder, holder.list().size(), key.integer())];
  if (!holder.is<std::string_view>()) return {Absent{}};
  return {holder.text().substr(position_in(holder, holder.text().size(), key.integer()), 1)};
}

Value Evaluator::put(const Value& holder, const Value& key, const Value& value) {
  if (holder.is<Config*>()) {
    Config& changed = instantiate(holder.config().schema->class_name, *holder.config().raw);
    changed.attributes = holder.config().attributes;
    changed.attributes[canonical_name(*changed.schema, key.text())] = value;
    return {&changed};
  }
  if (holder.is<const List*>()) {
    List changed = holder.list();
    changed[position_in(holder, changed.size(), key.integer())] = value;
    return heap_.keep(std::move(changed));
  }
  Dict changed = holder.dict();
  changed.changes.emplace_back(key, value);
  return heap_.keep(std::move(changed));
}

Value Evaluator::repeat(const Expression& expression, Config& self) {
  const std::vector<const Expression*>& arguments = expression.arguments;
  const bool is_map = expression.kind == Expression::Kind::map;
  const Value count = evaluate(*arguments[is_map ? 1 : 2], self);
  if (count.is<Unknown>()) return {};
  const std::size_t rounds = Heap::list_size(count.integer());
  heap_.spend(rounds);
  Value result = is_map ? Value{} : evaluate(*arguments[3], self);
  SavedVariable index(variables_[arguments[0]->variable]);
  if (is_map) {
    List items(rounds);
    for (std::size_t round = 0; round < rounds; ++round) {
      index.set({static_cast<std::int64_t>(round)});
      items[round] = evaluate(*arguments[2], self);
    }
    return heap_.keep(std::move(items));
  }
  SavedVariable carried(variables_[arguments[1]->variable]);
  for (std::size_t round = 0; round < rounds; ++round) {
    index.set({static_cast<std::int64_t>(round)});
    carried.set(result);
    result = evaluate(*arguments[4], self);
  }
  return result;
}

std::vector<std::string> Evaluator::tie_flags(const Expression& expression, Config& self) {
  std::vector<std::string> flags;
  collect_flags(expression, self, flags);
  std::sort(flags.begin(), flags.end());
  flags.erase(std::unique(flags.begin(), flags.end()), flags.end());
  return flags;
}

void Evaluator::collect_flags(const Expression& expression, Config& self, std::vector<std::string>& flags) {
  std::vector<const Expression*> pending{&expression};
  std::unordered_set<const Expression*> seen;
  while (!pending.empty()) {
    const Expression& part = *pending.back();
    pending.pop_back();
    if (!seen.insert(&part).second) continue;
    const std::string_view name = tie_flag_read_by(part);
    // Of a read, only the default matters: what it reads from may mention flags for other purposes.
    const auto first = part.arguments.begin() + (name.empty() ? 0 : 2);
    pending.insert(pending.end(), first, part.arguments.end());
    if (name.empty()) continue;
    Value holder;
    try {
      holder = evaluate(*part.arguments[0], self);
    } catch (const Undecidable&) {
      continue;  // This read is on a path that the config does not take.
    }
    Config* owner = holder.is<Config*>() ? &holder.config() : nullptr;
    const Row* row = owner ? field_row(*owner->schema, name) : nullptr;
    if (row && (*row)[0] == "field") {
      heap_.spend(steps_per_config);
      collect_flags(parser_.parse((*row)[2]), *owner, flags);
    } else if (owner || holder.is<const Dict*>()) {
      const Dict& raw = owner ? *owner->raw : holder.dict();
      const Value stated = heap_.find(raw, {name});
      if (stated.origin) {
        flags.push_back(*stated.origin);
      } else if (raw.object) {
        flags.push_back(fmt::format("{}/{}", raw.pointer, name));
      }
    }
  }
}

}  // namespace ckpt_doctor::architecture
