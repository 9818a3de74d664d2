#pragma once

#include <boost/core/noncopyable.hpp>
#include <span>

#include "formats/jinja/jinja.hpp"

namespace ckpt_doctor::jinja {

// Reads past the expressions of a template, noting the filters and tests in them. It builds no tree, so all binary
// operators can share one level. Throws SyntaxError.
class ExpressionReader {
 public:
  ExpressionReader(std::span<const Lexeme> lexemes, std::vector<Use>& uses) : lexemes_(lexemes), uses_(uses) {}

  [[nodiscard]] const Lexeme& peek(std::size_t ahead = 0) const;
  const Lexeme& next();
  bool take(std::string_view word);
  void expect(std::string_view word);
  const Lexeme& expect(Lexeme::Kind kind, std::string_view what);
  [[noreturn]] void refuse_for_lack_of(std::string_view what) const;

  // These return whether what they read ends in a call.
  bool expression();
  bool without_inline_if();
  // One expression or several, up to the end of the tag.
  void tuple(bool allows_inline_if);
  void filter();  // after its bar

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
  bool operand();
  void primary();
  bool postfixes();
  void subscript();
  void arguments();
  void test();
  void note_name(Use::Kind kind);
  template <typename Item>
  void items_until(std::string_view closer, Item item);

  std::span<const Lexeme> lexemes_;
  std::vector<Use>& uses_;
  std::size_t at_ = 0;
  std::size_t depth_ = 0;
};

}  // namespace ckpt_doctor::jinja
