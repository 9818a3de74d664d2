#pragma once

#include <string>
#include <vector>

namespace ckpt_doctor::jinja {

// A template as a tree. Chains of operators and of filters are lists, so its depth follows only that of the brackets.
struct Node {
  enum class Kind {
    absent,       // an optional part
    unsupported,  // `text` says what
    // Expressions
    string,
    integer,
    fraction,
    name,
    list,
    tuple,
    dictionary,   // keys and values in turn
    conditional,  // the value, the condition, and the other value
    any,          // `or`
    all,          // `and`
    prefix,       // `not`, `-` or `+` in `text`
    comparison,   // the first operand, and then operations
    arithmetic,   // the same
    operation,    // the operator in `text`, and its right operand
    steps,        // a value, and then any of the next six
    attribute,
    item,
    slice,  // start, stop and step
    call,   // the arguments, as for a filter and a test
    filter,
    test,
    keyword,  // an argument or a parameter, with its name in `text`
    spread,   // `*` or `**` in `text`
    // Statements
    body,
    text,
    output,
    branches,    // conditions and bodies in turn, and then perhaps the body of `else`
    loop,        // the target, the items, the condition, the body, and that of `else`; `text` may be "recursive"
    jump,        // `break` or `continue` in `text`
    assignment,  // the target and the value
    capture,     // the target, or absent to print; the filters; the body
    macro,       // the parameters and the body
    call_block,  // the caller, as a macro, and the call
    scope,       // assignments, and then the body
    other_template
  };

  Kind kind = Kind::absent;
  std::size_t offset = 0;
  std::string text{};
  std::vector<Node> parts{};

  [[nodiscard]] bool is_absent() const { return kind == Kind::absent; }
  [[nodiscard]] bool mentions(std::string_view variable) const;
  // Wherever they stand in their templates.
  [[nodiscard]] bool is_same_as(const Node& other) const;
};

// A list in braces would copy the parts.
template <typename... Parts>
Node node_of(Node::Kind kind, std::size_t offset, std::string text, Parts&&... parts) {
  Node node{kind, offset, std::move(text)};
  node.parts.reserve(sizeof...(parts));
  (node.parts.push_back(std::forward<Parts>(parts)), ...);
  return node;
}

}  // namespace ckpt_doctor::jinja
