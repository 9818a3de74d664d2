#pragma once

#include <cstddef>
#include <cstdint>
#include <deque>
#include <span>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "analysis/architecture/value.hpp"

namespace ckpt_doctor::architecture {

inline constexpr std::size_t max_variables = 32;

// An operator that needs nothing but the values of its arguments.
using Function = Value (*)(std::span<const Value> arguments, Heap& heap);

struct FunctionInfo {
  std::string_view name;
  std::size_t arity;
  Function function;
};

const FunctionInfo* find_function(std::string_view name);

struct Expression {
  enum class Kind {
    constant,
    variable,
    self,
    raw,
    function,
    list,
    dict,
    choice,
    both,
    either,
    get,
    has,
    put,
    map,
    fold,
    config,
    config_of_type,
    class_name,
    fields,
    loop_step,
    condition_step
  };

  Kind kind = Kind::constant;
  Value constant;
  std::size_t variable = 0;
  Function function = nullptr;
  std::vector<const Expression*> arguments;
  std::uint32_t free_variables = 0;  // a bit for each
};

// Parses the table's expressions and owns them. The text must outlive it.
class ExpressionParser {
 public:
  const Expression& parse(std::string_view text);
  std::vector<const Expression*> parse_all(std::string_view text);

 private:
  const Expression* next(std::string_view& text);
  const Expression* compound(std::string_view name, std::string_view& text, char closer);
  const Expression* atom(std::string_view word);
  const Expression* leaf(Expression::Kind kind, Value constant = {});

  std::deque<Expression> nodes_;
  std::unordered_map<std::string_view, const Expression*> atoms_;
};

}  // namespace ckpt_doctor::architecture
