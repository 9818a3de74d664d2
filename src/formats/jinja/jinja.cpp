#include "formats/jinja/jinja.hpp"

#include <fmt/core.h>

#include "base/text.hpp"
#include "formats/jinja/expressions.hpp"

namespace ckpt_doctor::jinja {
namespace {

class StatementReader {
 public:
  StatementReader(std::span<const Lexeme> lexemes, std::vector<Use>& uses) : in_(lexemes, uses), uses_(uses) {}

  void read_all() { read_until(nullptr, {}); }

 private:
  using Kind = Lexeme::Kind;
  using Enders = std::initializer_list<std::string_view>;

  // Returns the tag that ended the body. The last of `enders` is the one that closes `opener`.
  std::string_view read_until(const Lexeme* opener, Enders enders) {
    const ExpressionReader::Level level(in_);
    while (in_.peek().kind != Kind::end) {
      if (in_.peek().kind == Kind::error) in_.refuse_for_lack_of("text");
      const Kind kind = in_.next().kind;
      if (kind == Kind::output_start) {
        in_.tuple(true);
        in_.expect(Kind::output_end, "`}}`");
      } else if (kind == Kind::tag_start) {
        const Lexeme& tag = in_.expect(Kind::name, "a tag");
        if (is_one_of(tag.value, enders)) return tag.value;
        if (!read_statement(tag)) refuse_tag(tag, opener);
        in_.expect(Kind::tag_end, "`%}`");
      }
    }
    if (opener == nullptr) return "";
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

  std::string_view read_body(const Lexeme& tag, Enders enders) {
    in_.take(":");
    in_.expect(Kind::tag_end, "`%}`");
    return read_until(&tag, enders);
  }

  bool read_statement(const Lexeme& tag) {
    const std::string& name = tag.value;
    const bool was_in_branch = in_.is_in_branch;
    const bool could_break = can_break_;
    if (name == "if") {
      read_if(tag);
    } else if (name == "for") {
      read_for(tag);
    } else if (name == "set") {
      read_set(tag);
    } else if (name == "break" || name == "continue") {
      if (!can_break_) throw SyntaxError{tag.offset, fmt::format("`{}` is outside a loop", name)};
    } else if (name == "print") {
      read_list([this] { in_.expression(); });
    } else if (is_one_of(name, {"include", "import", "from", "extends"})) {
      uses_.push_back({Use::Kind::other_template, tag.offset, name, true});
      while (in_.peek().kind != Kind::tag_end && in_.peek().kind < Kind::error) in_.next();
    } else if (read_block_head(name)) {
      in_.is_in_branch = false;
      read_body(tag, {"end" + name});
      if (name == "block" && in_.peek().kind == Kind::name) in_.next();
    } else {
      return false;
    }
    in_.is_in_branch = was_in_branch;
    can_break_ = could_break;
    return true;
  }

  // The rest of a tag that opens a plain block. Returns whether there is such a tag.
  bool read_block_head(const std::string& name) {
    // These compile to functions, which `break` cannot leave.
    if (is_one_of(name, {"macro", "call", "generation", "block"})) can_break_ = false;
    if (name == "macro") {
      read_variable();
      in_.is_in_branch = false;
      read_parameters();
    } else if (name == "call") {
      if (in_.peek().is("(")) read_parameters();
      const std::size_t offset = in_.peek().offset;
      if (!in_.expression()) throw SyntaxError{offset, "expected a call"};
    } else if (name == "filter") {
      in_.is_in_branch = false;
      in_.filter();
      while (in_.take("|")) in_.filter();
    } else if (name == "with") {
      read_list([this] {
        read_targets(false);
        in_.expect("=");
        in_.expression();
      });
    } else if (name == "block") {
      in_.expect(Kind::name, "a name");
      in_.take("scoped");
      in_.take("required");
    } else if (name == "autoescape") {
      in_.expression();
    } else {
      return name == "generation";
    }
    return true;
  }

  template <typename Item>
  void read_list(Item item) {
    for (bool is_first = true; in_.peek().kind != Kind::tag_end; is_first = false) {
      if (!is_first) in_.expect(",");
      item();
    }
  }

  void read_if(const Lexeme& tag) {
    in_.is_in_branch = true;
    std::string_view ender = "elif";
    while (ender == "elif") {
      in_.tuple(false);
      ender = read_body(tag, {"elif", "else", "endif"});
    }
    if (ender == "else") read_body(tag, {"endif"});
  }

  void read_for(const Lexeme& tag) {
    ++loops_;
    read_targets(false);
    in_.expect("in");
    in_.tuple(false);
    in_.is_in_branch = false;
    if (in_.take("if")) in_.expression();
    in_.take("recursive");
    const bool could_break = std::exchange(can_break_, true);
    const bool has_else = read_body(tag, {"else", "endfor"}) == "else";
    can_break_ = could_break;
    if (has_else) read_body(tag, {"endfor"});
    --loops_;
  }

  void read_set(const Lexeme& tag) {
    read_targets(true);
    if (in_.take("=")) return in_.tuple(true);
    in_.is_in_branch = false;
    while (in_.take("|")) in_.filter();
    if (in_.peek().kind != Kind::tag_end && !in_.peek().is(":")) in_.refuse_for_lack_of("`=`");
    read_body(tag, {"endset"});
  }

  const Lexeme& read_variable() {
    const Lexeme& name = in_.expect(Kind::name, "a name");
    if (is_one_of(name.value, {"true", "false", "none", "True", "False", "None"}))
      throw SyntaxError{name.offset, fmt::format("`{}` cannot be assigned to", name.value)};
    return name;
  }

  void read_targets(bool allows_attributes) {
    const ExpressionReader::Level level(in_);
    do {
      if (in_.take("(")) {
        if (!in_.peek().is(")")) read_targets(false);
        in_.expect(")");
        continue;
      }
      const Lexeme& name = read_variable();
      if (allows_attributes && in_.take(".")) {
        in_.expect(Kind::name, "a name");
      } else if (loops_ > 0 && name.value == "loop") {
        throw SyntaxError{name.offset, "`loop` cannot be assigned to inside a loop"};
      }
    } while (in_.take(",") && !in_.peek().is(")") && in_.peek().kind != Kind::tag_end);
  }

  void read_parameters() {
    in_.expect("(");
    bool has_default = false;
    for (bool is_first = true; !in_.take(")"); is_first = false) {
      if (!is_first) in_.expect(",");
      read_variable();
      if (has_default && !in_.peek().is("=")) in_.refuse_for_lack_of("a default value");
      has_default = in_.take("=");
      if (has_default) in_.expression();
    }
  }

  ExpressionReader in_;
  std::vector<Use>& uses_;
  bool can_break_ = false;
  int loops_ = 0;
};

}  // namespace

Template parse(std::string_view source) {
  Template parsed{lex(source), {}, {}};
  try {
    StatementReader(parsed.lexemes, parsed.uses).read_all();
  } catch (SyntaxError& error) {
    parsed.error = std::move(error);
  }
  return parsed;
}

}  // namespace ckpt_doctor::jinja
