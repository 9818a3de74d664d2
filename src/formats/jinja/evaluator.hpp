#pragma once

#include <span>

#include "formats/jinja/builtins.hpp"
#include "formats/jinja/syntax.hpp"

namespace ckpt_doctor::jinja {

struct Scope {
  const Scope* outer = nullptr;
  std::vector<std::pair<std::string_view, Value>> variables{};
  const Node* body = nullptr;  // the statements that run in it

  [[nodiscard]] bool has(std::string_view name) const {
    return std::ranges::any_of(variables, [&](const auto& variable) { return variable.first == name; });
  }
};

// Computes expressions. Throws Failure.
class Evaluator {
 public:
  explicit Evaluator(Heap& owner) : heap(owner) {}

  Value evaluate(const Node& node, const Scope& scope);
  // A step that is a call also gets the `caller`, if it is the last.
  Value apply_steps(Value value, std::span<const Node> steps, const Scope& scope, const Value* caller = nullptr);

  Scope& new_scope(const Scope* outer);
  void set(Scope& scope, std::string_view name, const Value& value);

  Heap& heap;
  std::size_t offset = 0;  // of what is being done

 private:
  Value look_up(const Node& name, const Scope& scope);
  Value collection(const Node& node, const Scope& scope);
  Value chain(const Node& node, const Scope& scope);
  Value with_prefix(const Node& prefix, const Value& value);
  Arguments arguments_of(const Node& call, const Scope& scope);

  std::deque<Scope> scopes_;  // a macro may outlive the block that defined it
};

}  // namespace ckpt_doctor::jinja
