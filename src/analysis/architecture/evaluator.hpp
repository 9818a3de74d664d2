#pragma once

#include <array>
#include <deque>
#include <nlohmann/json_fwd.hpp>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "analysis/architecture/expression.hpp"
#include "analysis/architecture/table.hpp"
#include "analysis/architecture/value.hpp"

namespace ckpt_doctor::architecture {

// How a config class turns the contents of config.json into attributes.
struct Schema {
  std::string_view class_name;
  Record rows;
  Record fields;
};

// An instance of a config class. Its attributes are computed when first read.
struct Config {
  const Schema* schema;
  const Dict* raw;
  std::unordered_map<std::string_view, Value> attributes;
  std::unordered_map<const Expression*, Value> results;  // of expressions without free variables
};

// Evaluates expressions as tools/tables/evaluate.py does. Throws Undecidable where Python would raise.
class Evaluator {
 public:
  using Variables = std::array<Value, max_variables>;

  Evaluator(Release release, ExpressionParser& parser) : release_(release), parser_(parser) {}

  Config& load(std::string_view config_class, const nlohmann::json& config);
  // A config of no class: its attributes are the members of the object.
  Config& load(const nlohmann::json& object);
  Value evaluate(const Expression& expression, Config& self);
  bool is_true(const Value& value) { return heap_.is_true(value); }
  Variables& variables() { return variables_; }

  // The JSON pointers of every tie flag that the expression might read, whatever their present values.
  std::vector<std::string> tie_flags(const Expression& expression, Config& self);

 private:
  Value compute(const Expression& expression, Config& self);
  Value decide(const Expression& expression, Config& self);
  Value access(const Expression& expression, Config& self);
  Value repeat(const Expression& expression, Config& self);
  Value combine(const Expression& expression, const List& arguments);
  Value item(const Value& holder, const Value& key);
  Value put(const Value& holder, const Value& key, const Value& value);
  Value attribute(Config& config, std::string_view name);
  Value as_dict(Config& config);
  Config& instantiate(std::string_view config_class, const Dict& raw);
  void collect_flags(const Expression& expression, Config& self, std::vector<std::string>& flags);

  Release release_;
  ExpressionParser& parser_;
  Heap heap_;
  Variables variables_;
  std::unordered_map<std::string_view, Schema> schemas_;
  std::deque<Config> configs_;
};

}  // namespace ckpt_doctor::architecture
