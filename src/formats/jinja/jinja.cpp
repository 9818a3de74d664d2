#include "formats/jinja/jinja.hpp"

#include <fmt/core.h>

#include <utility>

#include "base/limits.hpp"
#include "base/text.hpp"
#include "formats/jinja/expressions.hpp"

namespace ckpt_doctor::jinja {
namespace {

class StatementReader {
 public:
  StatementReader(std::span<const Lexeme> lexemes, std::vector<Use>& uses) : in_(lexemes, uses), uses_(uses) {}

  Node read_all() { return read_until(nullptr, {}); }

 private:
  using Kind = Lexeme::Kind;
  using Enders = std::initializer_list<std::string_view>;

  // The body's `text` is the tag that ended it. The last of `enders` is the one that closes `opener`.
  Node read_until(const Lexeme* opener, Enders enders) {
    const ExpressionReader::Level level(in_);
    Node body{Node::Kind::body};
    while (in_.peek().kind != Kind::end) {
      if (in_.peek().kind == Kind::error) in_.refuse_for_lack_of("text");
      const Lexeme& first = in_.next();
      if (first.kind == Kind::output_start) {
        body.parts.push_back(node_of(Node::Kind::output, first.offset, "", in_.tuple(true)));
        in_.expect(Kind::output_end, "`}}`");
      } else if (first.kind == Kind::tag_start) {
        const Lexeme& tag = in_.expect(Kind::name, "a tag");
        body.text = tag.value;
        if (is_one_of(tag.value, enders)) return body;
        body.parts.push_back(read_in_own_state(tag));
        if (body.parts.back().is_absent()) refuse_tag(tag, opener);
        in_.expect(Kind::tag_end, "`%}`");
      } else if (!first.value.empty()) {
        body.parts.push_back({Node::Kind::text, first.offset, first.value});
      }
    }
    if (opener == nullptr) return body;
    throw SyntaxError{opener->offset, fmt::format("this `{}` has no `{}`", opener->value, *std::rbegin(enders))};
  }

  [[noreturn]] static void refuse_tag(const Lexeme& tag, const Lexeme* opener) {
    const std::string name = tag.value.substr(0, 40);
    if (!name.starts_with("end") && !is_one_of(name, {"else", "elif"}))
      throw SyntaxError{tag.offset, fmt::format("there is no tag `{}`", name)};
    throw SyntaxError{tag.offset, opener == nullptr
                                      ? fmt::format("`{}` has nothing to close", name)
                                      : fmt::format("`{}` does not belong to the open `{}`", name, opener->value)};
  }

  Node read_body(const Lexeme& tag, Enders enders) {
    in_.take(":");
    in_.expect(Kind::tag_end, "`%}`");
    return read_until(&tag, enders);
  }

  Node read_block(const Lexeme& tag) {
    in_.is_in_branch = false;
    // These compile to functions, which `break` cannot leave.
    if (is_one_of(tag.value, {"macro", "call", "generation", "block"})) can_break_ = false;
    return read_body(tag, {"end" + tag.value});
  }

  Node read_in_own_state(const Lexeme& tag) {
    const bool was_in_branch = in_.is_in_branch;
    const bool could_break = can_break_;
    Node statement = read_statement(tag);
    statement.offset = tag.offset;
    in_.is_in_branch = was_in_branch;
    can_break_ = could_break;
    return statement;
  }

  // Absent if there is no such tag.
  Node read_statement(const Lexeme& tag) {
    const std::string& name = tag.value;
    if (name == "if") return read_if(tag);
    if (name == "for") return read_for(tag);
    if (name == "set") return read_set(tag);
    if (name == "macro" || name == "call") return read_macro(tag);
    if (name == "filter") return read_capture(tag, Node());
    if (name == "with" || name == "generation") return read_scope(tag);
    if (name == "block" || name == "autoescape") return read_unsupported(tag);
    if (name == "break" || name == "continue") {
      if (!can_break_) throw SyntaxError{tag.offset, fmt::format("`{}` is outside a loop", name)};
      return {Node::Kind::jump, 0, name};
    }
    if (name == "print") {
      Node output{Node::Kind::output};
      read_list([&] { output.parts.push_back(in_.expression()); });
      return output;
    }
    if (!is_one_of(name, {"include", "import", "from", "extends"})) return {};
    uses_.push_back({Use::Kind::other_template, tag.offset, name, true});
    while (in_.peek().kind != Kind::tag_end && in_.peek().kind < Kind::error) in_.next();
    return {Node::Kind::other_template, 0, name};
  }

  Node read_unsupported(const Lexeme& tag) {
    if (tag.value == "autoescape") {
      in_.expression();
    } else {
      in_.expect(Kind::name, "a name");
      in_.take("scoped");
      in_.take("required");
    }
    read_block(tag);
    if (tag.value == "block" && in_.peek().kind == Kind::name) in_.next();
    return {Node::Kind::unsupported, 0, fmt::format("the tag `{}`", tag.value)};
  }

  Node read_macro(const Lexeme& tag) {
    const bool is_caller = tag.value == "call";
    Node macro{Node::Kind::macro, tag.offset, is_caller ? "caller" : read_variable().value};
    if (!is_caller) in_.is_in_branch = false;
    macro.parts.push_back(!is_caller || in_.peek().is("(") ? read_parameters() : Node());
    const std::size_t offset = in_.peek().offset;
    Node call = is_caller ? in_.expression() : Node();
    if (is_caller && (call.kind != Node::Kind::steps || call.parts.back().kind != Node::Kind::call))
      throw SyntaxError{offset, "expected a call"};
    macro.parts.push_back(read_block(tag));
    return is_caller ? node_of(Node::Kind::call_block, 0, "", std::move(macro), std::move(call)) : std::move(macro);
  }

  Node read_scope(const Lexeme& tag) {
    Node scope{Node::Kind::scope};
    if (tag.value == "with") {
      read_list([&] {
        Node target = read_targets(false);
        in_.expect("=");
        scope.parts.push_back(node_of(Node::Kind::assignment, tag.offset, "", std::move(target), in_.expression()));
      });
    }
    scope.parts.push_back(read_block(tag));
    return scope;
  }

  template <typename Item>
  void read_list(Item item) {
    for (bool is_first = true; in_.peek().kind != Kind::tag_end; is_first = false) {
      if (!is_first) in_.expect(",");
      item();
    }
  }

  Node read_if(const Lexeme& tag) {
    in_.is_in_branch = true;
    Node branches{Node::Kind::branches};
    do {
      branches.parts.push_back(in_.tuple(false));
      branches.parts.push_back(read_body(tag, {"elif", "else", "endif"}));
    } while (branches.parts.back().text == "elif");
    if (branches.parts.back().text == "else") branches.parts.push_back(read_body(tag, {"endif"}));
    return branches;
  }

  Node read_for(const Lexeme& tag) {
    ++loops_;
    Node loop = node_of(Node::Kind::loop, 0, "", read_targets(false));
    in_.expect("in");
    loop.parts.push_back(in_.tuple(false));
    in_.is_in_branch = false;
    loop.parts.push_back(in_.take("if") ? in_.expression() : Node());
    if (in_.take("recursive")) loop.text = "recursive";
    const bool could_break = std::exchange(can_break_, true);
    loop.parts.push_back(read_body(tag, {"else", "endfor"}));
    can_break_ = could_break && loop.text.empty();
    loop.parts.push_back(loop.parts.back().text == "else" ? read_body(tag, {"endfor"}) : Node());
    --loops_;
    return loop;
  }

  Node read_set(const Lexeme& tag) {
    Node target = read_targets(true);
    if (in_.take("=")) return node_of(Node::Kind::assignment, 0, "", std::move(target), in_.tuple(true));
    return read_capture(tag, std::move(target));
  }

  Node read_capture(const Lexeme& tag, Node target) {
    in_.is_in_branch = false;
    Node filters{Node::Kind::steps};
    if (target.is_absent()) filters.parts.push_back(in_.filter());
    while (in_.take("|")) filters.parts.push_back(in_.filter());
    if (!target.is_absent() && in_.peek().kind != Kind::tag_end && !in_.peek().is(":")) in_.refuse_for_lack_of("`=`");
    return node_of(Node::Kind::capture, 0, "", std::move(target), std::move(filters), read_block(tag));
  }

  const Lexeme& read_variable() {
    const Lexeme& name = in_.expect(Kind::name, "a name");
    if (is_one_of(name.value, {"true", "false", "none", "True", "False", "None"}))
      throw SyntaxError{name.offset, fmt::format("`{}` cannot be assigned to", name.value)};
    return name;
  }

  Node read_target(bool allows_attributes) {
    if (in_.take("(")) {
      Node inner = in_.peek().is(")") ? Node{Node::Kind::tuple} : read_targets(false);
      in_.expect(")");
      return inner;
    }
    const Lexeme& name = read_variable();
    Node variable{Node::Kind::name, name.offset, name.value};
    if (allows_attributes && in_.take("."))
      return node_of(Node::Kind::attribute, name.offset, in_.expect(Kind::name, "a name").value, std::move(variable));
    if (loops_ > 0 && name.value == "loop")
      throw SyntaxError{name.offset, "`loop` cannot be assigned to inside a loop"};
    return variable;
  }

  Node read_targets(bool allows_attributes) {
    const ExpressionReader::Level level(in_);
    Node targets{Node::Kind::tuple, in_.peek().offset};
    do {
      targets.parts.push_back(read_target(allows_attributes));
      if (targets.parts.size() == 1 && !in_.peek().is(",")) return std::move(targets.parts[0]);
    } while (in_.take(",") && !in_.peek().is(")") && in_.peek().kind != Kind::tag_end);
    return targets;
  }

  Node read_parameters() {
    in_.expect("(");
    Node parameters{Node::Kind::tuple};
    for (bool has_default = false; !in_.take(")");) {
      if (!parameters.parts.empty()) in_.expect(",");
      const Lexeme& name = read_variable();
      limits::template_arguments.enforce(parameters.parts.size());
      if (std::ranges::count(parameters.parts, name.value, &Node::text) > 0)
        throw SyntaxError{name.offset, "this parameter is named twice"};
      if (has_default && !in_.peek().is("=")) in_.refuse_for_lack_of("a default value");
      has_default = in_.take("=");
      parameters.parts.push_back(
          node_of(Node::Kind::keyword, name.offset, name.value, has_default ? in_.expression() : Node()));
    }
    return parameters;
  }

  ExpressionReader in_;
  std::vector<Use>& uses_;
  bool can_break_ = false;
  int loops_ = 0;
};

}  // namespace

bool Node::mentions(std::string_view variable) const {
  return (kind == Kind::name && text == variable) ||
         std::ranges::any_of(parts, [&](const Node& part) { return part.mentions(variable); });
}

bool Node::is_same_as(const Node& other) const {
  return kind == other.kind && text == other.text && std::ranges::equal(parts, other.parts, &Node::is_same_as);
}

Template parse(std::string_view source) {
  Template parsed{lex(source), {}, {}, {}};
  try {
    parsed.root = StatementReader(parsed.lexemes, parsed.uses).read_all();
  } catch (SyntaxError& error) {
    parsed.error = std::move(error);
  }
  return parsed;
}

}  // namespace ckpt_doctor::jinja
