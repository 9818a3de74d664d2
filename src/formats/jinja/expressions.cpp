#include "formats/jinja/expressions.hpp"

#include <fmt/core.h>

#include <utility>

#include "base/limits.hpp"
#include "base/text.hpp"

namespace ckpt_doctor::jinja {
namespace {

// A value with no steps is that value.
Node simplified(Node chain) { return chain.parts.size() == 1 ? std::move(chain.parts[0]) : std::move(chain); }

bool is_any_of(const Lexeme& lexeme, std::initializer_list<std::string_view> words) {
  return std::any_of(words.begin(), words.end(), [&](std::string_view word) { return lexeme.is(word); });
}

bool ends_tuple(const Lexeme& lexeme) {
  return lexeme.kind == Lexeme::Kind::output_end || lexeme.kind == Lexeme::Kind::tag_end || lexeme.is(")");
}

bool starts_primary(const Lexeme& lexeme) {
  using enum Lexeme::Kind;
  return contains(std::initializer_list<Lexeme::Kind>{name, string, integer, fraction}, lexeme.kind) ||
         is_any_of(lexeme, {"(", "[", "{"});
}

}  // namespace

ExpressionReader::Level::Level(ExpressionReader& reader) : reader_(reader) {
  limits::template_depth.enforce(++reader_.depth_);
}

const Lexeme& ExpressionReader::peek(std::size_t ahead) const {
  return lexemes_[std::min(at_ + ahead, lexemes_.size() - 1)];
}

const Lexeme& ExpressionReader::next() {
  const Lexeme& lexeme = peek();
  ++at_;
  return lexeme;
}

bool ExpressionReader::take(std::string_view word) {
  const bool is_there = peek().is(word);
  at_ += is_there ? 1 : 0;
  return is_there;
}

void ExpressionReader::expect(std::string_view word) {
  if (!take(word)) refuse_for_lack_of(fmt::format("`{}`", word));
}

const Lexeme& ExpressionReader::expect(Lexeme::Kind kind, std::string_view what) {
  if (peek().kind != kind) refuse_for_lack_of(what);
  return next();
}

void ExpressionReader::refuse_for_lack_of(std::string_view what) const {
  const Lexeme& found = peek();
  if (found.kind == Lexeme::Kind::error) throw SyntaxError{found.offset, found.value};
  const std::string shown = found.kind == Lexeme::Kind::end      ? "the end of the template"
                            : found.kind == Lexeme::Kind::string ? "a string"
                                                                 : "`" + found.value.substr(0, 40) + "`";
  throw SyntaxError{found.offset, fmt::format("expected {}, and found {}", what, shown)};
}

// A comma may follow the last item. Returns whether there was any comma.
template <typename Item>
bool ExpressionReader::items_until(std::string_view closer, Item item) {
  bool has_comma = false;
  for (; !take(closer); has_comma = true) {
    item();
    if (take(",")) continue;
    expect(closer);
    break;
  }
  return has_comma;
}

Node ExpressionReader::expression() {
  const std::size_t first_use = uses_.size();
  return conditional(without_inline_if(), first_use);
}

Node ExpressionReader::conditional(Node value, std::size_t first_use) {
  const std::size_t offset = peek().offset;
  if (!take("if")) return value;
  const Level level(*this);
  Node condition = without_inline_if();
  Node other = take("else") ? expression() : Node();
  for (std::size_t use = first_use; use < uses_.size(); ++use) uses_[use].is_deferred = true;
  return conditional(
      node_of(Node::Kind::conditional, offset, "", std::move(value), std::move(condition), std::move(other)),
      uses_.size());
}

Node ExpressionReader::without_inline_if() {
  const Level level(*this);
  return joined(Node::Kind::any, "or");
}

Node ExpressionReader::joined(Node::Kind kind, std::string_view word) {
  const auto part = [&] { return kind == Node::Kind::any ? joined(Node::Kind::all, "and") : negation(); };
  Node first = part();
  if (!peek().is(word)) return first;
  Node chain = node_of(kind, peek().offset, "", std::move(first));
  while (take(word)) chain.parts.push_back(part());
  return chain;
}

Node ExpressionReader::negation() {
  const std::size_t offset = peek().offset;
  if (!take("not")) return operations(0);
  const Level level(*this);
  return node_of(Node::Kind::prefix, offset, "not", negation());
}

// The operators of a rank bind more tightly than those of the ranks before it.
std::string ExpressionReader::take_operator(std::size_t rank) {
  if (rank == 0 && peek().is("not") && peek(1).is("in")) {
    at_ += 2;
    return "not in";
  }
  const bool is_there = rank == 0   ? is_any_of(peek(), {"in", "==", "!=", "<", "<=", ">", ">="})
                        : rank == 1 ? is_any_of(peek(), {"+", "-"})
                        : rank == 2 ? peek().is("~")
                        : rank == 3 ? is_any_of(peek(), {"*", "/", "//", "%"})
                                    : peek().is("**");
  return is_there ? next().value : "";
}

Node ExpressionReader::operations(std::size_t rank) {
  constexpr std::size_t ranks = 5;
  if (rank == ranks) return operand(true);
  Node first = operations(rank + 1);
  std::size_t offset = peek().offset;
  std::string word = take_operator(rank);
  if (word.empty()) return first;
  Node chain = node_of(rank == 0 ? Node::Kind::comparison : Node::Kind::arithmetic, offset, "", std::move(first));
  for (; !word.empty(); word = take_operator(rank)) {
    chain.parts.push_back(node_of(Node::Kind::operation, offset, word, operations(rank + 1)));
    offset = peek().offset;
  }
  return chain;
}

Node ExpressionReader::tuple(bool allows_inline_if) {
  Node items{Node::Kind::tuple, peek().offset};
  do {
    items.parts.push_back(allows_inline_if ? expression() : without_inline_if());
    if (!take(",")) return simplified(std::move(items));
  } while (!ends_tuple(peek()));
  return items;
}

Node ExpressionReader::operand(bool takes_filters) {
  const Lexeme& first = peek();
  Node steps{Node::Kind::steps, first.offset};
  if (take("-") || take("+")) {
    const Level level(*this);
    steps.parts.push_back(node_of(Node::Kind::prefix, first.offset, first.value, operand(false)));
  } else {
    steps.parts.push_back(primary());
  }
  add_postfixes(steps);
  while (takes_filters) {
    if (peek().is("(")) {
      add_arguments(steps.parts.emplace_back(Node{Node::Kind::call, peek().offset}));
    } else if (take("|")) {
      steps.parts.push_back(filter());
    } else if (take("is")) {
      const bool is_negated = take("not");
      steps.parts.push_back(test());
      if (is_negated) steps.parts.push_back({Node::Kind::prefix, steps.parts.back().offset, "not"});
    } else {
      break;
    }
  }
  return simplified(std::move(steps));
}

Node ExpressionReader::primary() {
  if (!starts_primary(peek())) refuse_for_lack_of("an expression");
  const Lexeme& first = next();
  Node node{Node::Kind::name, first.offset, first.value};
  if (first.kind == Lexeme::Kind::integer) node.kind = Node::Kind::integer;
  if (first.kind == Lexeme::Kind::fraction) node.kind = Node::Kind::fraction;
  if (first.kind == Lexeme::Kind::string) {
    bool is_exact = first.is_exact;
    for (; peek().kind == Lexeme::Kind::string; node.text += next().value) is_exact = is_exact && peek().is_exact;
    node.kind = Node::Kind::string;
    return is_exact ? std::move(node) : Node{Node::Kind::unsupported, first.offset, "an escape of that kind"};
  }
  if (first.kind != Lexeme::Kind::symbol) return node;
  node.kind = first.is("(") ? Node::Kind::tuple : first.is("[") ? Node::Kind::list : Node::Kind::dictionary;
  const std::string_view closer = first.is("(") ? ")" : first.is("[") ? "]" : "}";
  const bool has_comma = items_until(closer, [&] {
    node.parts.push_back(expression());
    if (node.kind != Node::Kind::dictionary) return;
    expect(":");
    node.parts.push_back(expression());
  });
  return node.kind == Node::Kind::tuple && !has_comma ? simplified(std::move(node)) : std::move(node);
}

void ExpressionReader::add_postfixes(Node& steps) {
  while (true) {
    const std::size_t offset = peek().offset;
    if (peek().is("(")) {
      add_arguments(steps.parts.emplace_back(Node{Node::Kind::call, offset}));
    } else if (take("[")) {
      steps.parts.push_back(subscript());
    } else if (!take(".")) {
      return;
    } else if (peek().kind == Lexeme::Kind::integer) {
      steps.parts.push_back(node_of(Node::Kind::item, offset, "", primary()));
    } else {
      steps.parts.push_back({Node::Kind::attribute, offset, expect(Lexeme::Kind::name, "a name").value});
    }
  }
}

Node ExpressionReader::subscript() {
  const std::size_t offset = peek().offset;
  Node keys{Node::Kind::tuple, offset};
  if (take("]")) return node_of(Node::Kind::item, offset, "", std::move(keys));
  keys.parts.push_back(peek().is(":") ? Node() : expression());
  // Jinja parses a slice among several subscripts too, but cannot compile it.
  if (take(":")) {
    keys.kind = Node::Kind::slice;
    keys.parts.push_back(is_any_of(peek(), {":", "]"}) ? Node() : expression());
    keys.parts.push_back(take(":") && !peek().is("]") ? expression() : Node());
  }
  while (keys.kind == Node::Kind::tuple && take(",")) keys.parts.push_back(expression());
  expect("]");
  return keys.kind == Node::Kind::slice ? std::move(keys)
                                        : node_of(Node::Kind::item, offset, "", simplified(std::move(keys)));
}

void ExpressionReader::add_arguments(Node& call) {
  expect("(");
  bool has_list = false;
  bool has_dictionary = false;
  Strings keywords;
  items_until(")", [&] {
    const Lexeme& first = peek();
    bool is_misplaced = has_dictionary;
    Node::Kind kind = Node::Kind::spread;
    if (take("*")) {
      is_misplaced = std::exchange(has_list, true) || is_misplaced;
    } else if (take("**")) {
      has_dictionary = true;
    } else if (first.kind == Lexeme::Kind::name && peek(1).is("=")) {
      kind = Node::Kind::keyword;
      limits::template_arguments.enforce(keywords.size());
      if (contains(keywords, first.value)) throw SyntaxError{first.offset, "this argument is given twice"};
      keywords.push_back(first.value);
      at_ += 2;
    } else {
      kind = Node::Kind::absent;
      is_misplaced = is_misplaced || has_list || !keywords.empty();
    }
    if (is_misplaced) throw SyntaxError{first.offset, "this argument cannot follow the ones before it"};
    call.parts.push_back(kind == Node::Kind::absent ? expression()
                                                    : node_of(kind, first.offset, first.value, expression()));
  });
}

Node ExpressionReader::named(Use::Kind kind) {
  const Lexeme& first = expect(Lexeme::Kind::name, kind == Use::Kind::filter ? "a filter" : "a test");
  uses_.push_back({kind, first.offset, first.value, is_in_branch});
  while (take(".")) uses_.back().name += "." + expect(Lexeme::Kind::name, "a name").value;
  return {kind == Use::Kind::filter ? Node::Kind::filter : Node::Kind::test, first.offset, uses_.back().name};
}

Node ExpressionReader::filter() {
  Node node = named(Use::Kind::filter);
  if (peek().is("(")) add_arguments(node);
  return node;
}

Node ExpressionReader::test() {
  Node node = named(Use::Kind::test);
  if (peek().is("is")) throw SyntaxError{peek().offset, "tests cannot be chained"};
  if (peek().is("(")) {
    add_arguments(node);
  } else if (starts_primary(peek()) && !is_any_of(peek(), {"else", "or", "and"})) {
    // One argument may stand without brackets, as in `is divisibleby 3`.
    Node steps = node_of(Node::Kind::steps, node.offset, "", primary());
    add_postfixes(steps);
    node.parts.push_back(simplified(std::move(steps)));
  }
  return node;
}

}  // namespace ckpt_doctor::jinja
