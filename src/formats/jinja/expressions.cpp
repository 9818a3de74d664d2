#include "formats/jinja/expressions.hpp"

#include <fmt/core.h>

#include "base/limits.hpp"
#include "base/text.hpp"

namespace ckpt_doctor::jinja {
namespace {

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

// A comma may follow the last item.
template <typename Item>
void ExpressionReader::items_until(std::string_view closer, Item item) {
  while (!take(closer)) {
    item();
    if (!take(",")) return expect(closer);
  }
}

bool ExpressionReader::expression() {
  std::size_t unmarked = uses_.size();
  bool is_call = without_inline_if();
  while (take("if")) {
    without_inline_if();
    if (take("else")) without_inline_if();
    for (; unmarked < uses_.size(); ++unmarked) uses_[unmarked].is_deferred = true;
    is_call = false;
  }
  return is_call;
}

bool ExpressionReader::without_inline_if() {
  const Level level(*this);
  const std::size_t start = at_;
  for (bool may_negate = true;;) {
    while (may_negate && take("not")) {
    }
    const bool is_alone = at_ == start;
    const bool is_call = operand();
    if (peek().is("not") && peek(1).is("in")) next();
    may_negate = is_any_of(peek(), {"and", "or"});
    if (!may_negate &&
        !is_any_of(peek(), {"in", "==", "!=", "<", "<=", ">", ">=", "+", "-", "~", "*", "/", "//", "%", "**"}))
      return is_alone && is_call;
    next();
  }
}

void ExpressionReader::tuple(bool allows_inline_if) {
  do {
    allows_inline_if ? expression() : without_inline_if();
  } while (take(",") && !ends_tuple(peek()));
}

bool ExpressionReader::operand() {
  while (take("-") || take("+")) {
  }
  primary();
  for (bool is_call = postfixes();;) {
    const bool calls = peek().is("(");
    if (calls) {
      arguments();
    } else if (take("|")) {
      filter();
    } else if (take("is")) {
      test();
    } else {
      return is_call;
    }
    is_call = calls;
  }
}

void ExpressionReader::primary() {
  if (!starts_primary(peek())) refuse_for_lack_of("an expression");
  const Lexeme& first = next();
  while (first.kind == Lexeme::Kind::string && peek().kind == Lexeme::Kind::string) next();
  if (first.is("(")) items_until(")", [this] { expression(); });
  if (first.is("[")) items_until("]", [this] { expression(); });
  if (!first.is("{")) return;
  items_until("}", [this] {
    expression();
    expect(":");
    expression();
  });
}

bool ExpressionReader::postfixes() {
  for (bool is_call = false;;) {
    const bool calls = peek().is("(");
    if (calls) {
      arguments();
    } else if (take("[")) {
      subscript();
    } else if (take(".")) {
      expect(peek().kind == Lexeme::Kind::integer ? Lexeme::Kind::integer : Lexeme::Kind::name, "a name");
    } else {
      return is_call;
    }
    is_call = calls;
  }
}

void ExpressionReader::subscript() {
  if (take("]")) return;
  for (bool is_first = true; is_first || take(","); is_first = false) {
    if (!is_first || !peek().is(":")) expression();
    // Jinja parses a slice among several subscripts too, but cannot compile it.
    if (!is_first || !take(":")) continue;
    if (!is_any_of(peek(), {":", "]"})) expression();
    if (take(":") && !peek().is("]")) expression();
    break;
  }
  expect("]");
}

void ExpressionReader::arguments() {
  expect("(");
  bool has_list = false;
  bool has_dictionary = false;
  bool has_keyword = false;
  items_until(")", [&] {
    const std::size_t offset = peek().offset;
    bool is_misplaced = has_dictionary;
    if (take("*")) {
      is_misplaced = std::exchange(has_list, true) || is_misplaced;
    } else if (take("**")) {
      has_dictionary = true;
    } else if (peek().kind == Lexeme::Kind::name && peek(1).is("=")) {
      has_keyword = true;
      at_ += 2;
    } else {
      is_misplaced = is_misplaced || has_list || has_keyword;
    }
    if (is_misplaced) throw SyntaxError{offset, "this argument cannot follow the ones before it"};
    expression();
  });
}

void ExpressionReader::note_name(Use::Kind kind) {
  const Lexeme& first = expect(Lexeme::Kind::name, kind == Use::Kind::filter ? "a filter" : "a test");
  uses_.push_back({kind, first.offset, first.value, is_in_branch});
  while (take(".")) uses_.back().name += "." + expect(Lexeme::Kind::name, "a name").value;
}

void ExpressionReader::filter() {
  note_name(Use::Kind::filter);
  if (peek().is("(")) arguments();
}

void ExpressionReader::test() {
  take("not");
  note_name(Use::Kind::test);
  if (peek().is("(")) return arguments();
  if (peek().is("is")) throw SyntaxError{peek().offset, "tests cannot be chained"};
  // One argument may stand without brackets, as in `is divisibleby 3`.
  if (!starts_primary(peek()) || is_any_of(peek(), {"else", "or", "and"})) return;
  primary();
  postfixes();
}

}  // namespace ckpt_doctor::jinja
