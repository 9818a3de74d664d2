#pragma once

#include <boost/core/noncopyable.hpp>
#include <span>

#include "formats/jinja/jinja.hpp"

namespace ckpt_doctor::jinja {

// Reads the expressions of a template, noting the filters and tests in them. Throws SyntaxError.
class ExpressionReader {
 public:
  ExpressionReader(std::span<const Lexeme> lexemes, std::vector<Use>& uses) : lexemes_(lexemes), uses_(uses) {}

  [[nodiscard]] const Lexeme& peek(std::size_t ahead = 0) const;
  const Lexeme& next();
  bool take(std::string_view word);
  void expect(std::string_view word);
  const Lexeme& expect(Lexeme::Kind kind, std::string_view what);
  [[noreturn]] void refuse_for_lack_of(std::string_view what) const;

  Node expression();
  Node without_inline_if();
  // One expression or several, up to the end of the tag.
  Node tuple(bool allows_inline_if);
  Node filter();  // after its bar

  // Counts towards the limit of nesting while it lives.
  class Level : boost::noncopyable {
   public:
    explicit Level(ExpressionReader& reader);
    ~Level() { --reader_.depth_; }

   private:
    ExpressionReader& reader_;
  };

  bool is_in_branch = false;

 private:
  Node conditional(Node value, std::size_t first_use);
  Node joined(Node::Kind kind, std::string_view word);
  Node negation();
  Node operations(std::size_t rank);
  std::string take_operator(std::size_t rank);
  Node operand(bool takes_filters);
  Node primary();
  void add_postfixes(Node& steps);
  Node subscript();
  void add_arguments(Node& call);
  Node named(Use::Kind kind);
  Node test();
  template <typename Item>
  bool items_until(std::string_view closer, Item item);

  std::span<const Lexeme> lexemes_;
  std::vector<Use>& uses_;
  std::size_t at_ = 0;
  std::size_t depth_ = 0;
};

}  // namespace ckpt_doctor::jinja
