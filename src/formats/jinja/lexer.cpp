#include "formats/jinja/lexer.hpp"

#include <fmt/core.h>

#include <boost/locale/utf.hpp>
#include <charconv>
#include <optional>

#include "base/limits.hpp"
#include "base/regex.hpp"
#include "base/text.hpp"
#include "formats/jinja/letters.hpp"

namespace ckpt_doctor::jinja {
namespace {

using Utf8 = boost::locale::utf::utf_traits<char>;
constexpr std::string_view decimal_digits = "0123456789";

std::string with_plain_line_ends(std::string_view text) {
  std::string plain;
  for (std::size_t at = 0; at < text.size(); ++at) {
    if (!text.substr(at).starts_with("\r\n")) plain += text[at] == '\r' ? '\n' : text[at];
  }
  return plain;
}

class Lexer {
 public:
  // Jinja drops one final line break.
  explicit Lexer(std::string_view source) : source_(source) {
    for (const char end : {'\n', '\r'}) source_.remove_suffix(source_.ends_with(end) ? 1 : 0);
  }

  std::vector<Lexeme> run() {
    while (at_ < source_.size() && !has_failed()) read_text_and_tag();
    if (!has_failed()) lexemes_.push_back({Kind::end, source_.size(), ""});
    return std::move(lexemes_);
  }

 private:
  using Kind = Lexeme::Kind;
  enum class Letter { space, word, other };

  [[nodiscard]] bool has_failed() const { return !lexemes_.empty() && lexemes_.back().kind == Kind::error; }
  [[nodiscard]] bool is_at(std::size_t at, std::string_view letters) const {
    return at < source_.size() && letters.find(source_[at]) != std::string_view::npos;
  }
  bool take(std::string_view text) {
    const bool is_there = source_.substr(at_).starts_with(text);
    at_ += is_there ? text.size() : 0;
    return is_there;
  }
  void emit(Kind kind, std::size_t start) {
    lexemes_.push_back({kind, start, std::string(source_.substr(start, at_ - start))});
  }
  void refuse(std::size_t offset, std::string message) {
    lexemes_.push_back({Kind::error, offset, std::move(message)});
  }

  [[nodiscard]] std::string_view next_letter() const { return first_letter(source_.substr(at_)); }

  Letter kind_of(std::string_view letter) {
    if (is_space(letter)) return Letter::space;
    if (letter.size() == 1)
      return letter[0] == '_' || std::isalnum(static_cast<unsigned char>(letter[0])) != 0 ? Letter::word
                                                                                          : Letter::other;
    if (!word_letter_) word_letter_.emplace(R"([\p{L}\p{M}\p{Nd}])", Regex::Text::unicode);
    return word_letter_->matches(letter) == false ? Letter::other : Letter::word;
  }

  // The text before a tag, which starts at `end`. A block or a comment takes the indent of its line along.
  void emit_text(std::size_t start, std::size_t end, bool is_raw) {
    std::string_view text = source_.substr(start, end - start);
    const std::size_t line = text.find_last_of("\r\n") + 1;
    const bool starts_line = line > 0 || start == 0 || is_at(start - 1, "\r\n");
    if (is_at(end + 2, "-")) {
      text = without_trailing_space(text);
    } else if (is_at(end + 1, "%#") && !is_at(end + 2, "+") && starts_line &&
               without_leading_space(text.substr(line)).empty()) {
      text = text.substr(0, line);
    }
    if (!text.empty() || is_raw) lexemes_.push_back({Kind::text, start, with_plain_line_ends(text), is_raw});
  }

  // Passes the white space that the tag which has just ended takes along.
  void trim_after_tag(char sign, bool takes_line_end) {
    if (sign == '-') skip(Letter::space);
    if (sign == '-' || sign == '+' || !takes_line_end) return;
    take("\r");
    take("\n");
  }

  void skip(Letter kind) {
    while (at_ < source_.size() && kind_of(next_letter()) == kind) at_ += next_letter().size();
  }

  // Takes the rest of `{% word %}`, if that is what stands here.
  bool take_bare_tag(std::string_view word, bool may_end_in_plus) {
    const std::size_t start = at_;
    at_ += is_at(at_, "+-") ? 1U : 0U;
    skip(Letter::space);
    const bool has_word = take(word);
    skip(Letter::space);
    if (has_word && (take("%}") || take("-%}") || (may_end_in_plus && take("+%}")))) return true;
    at_ = start;
    return false;
  }

  void read_text_and_tag() {
    const std::size_t text = at_;
    while (at_ < source_.size() && !(source_[at_] == '{' && is_at(at_ + 1, "{%#"))) ++at_;
    emit_text(text, at_, false);
    const std::size_t start = at_;
    if (take("{#")) {
      at_ += is_at(at_, "+-") ? 1U : 0U;
      const std::size_t end = source_.find("#}", at_);
      const bool is_empty = at_ == source_.size();  // which Jinja lets pass
      if (end == std::string_view::npos && !is_empty) return refuse(start, "this comment is never closed");
      if (is_empty) return;
      const char sign = end > at_ ? source_[end - 1] : ' ';
      at_ = end + 2;
      trim_after_tag(sign, true);
    } else if (take("{{")) {
      read_tag(start, Kind::output_start, Kind::output_end);
    } else if (take("{%")) {
      take_bare_tag("raw", false) ? read_raw(start) : read_tag(start, Kind::tag_start, Kind::tag_end);
    }
  }

  void read_raw(std::size_t start) {
    trim_after_tag(source_[at_ - 3], false);
    if (at_ == source_.size()) return;  // which Jinja lets pass
    const std::size_t text = at_;
    for (std::size_t end = source_.find("{%", at_); end != std::string_view::npos; end = source_.find("{%", at_)) {
      at_ = end + 2;
      if (!take_bare_tag("endraw", true)) continue;
      emit_text(text, end, true);
      return trim_after_tag(source_[at_ - 3], true);
    }
    refuse(start, "this raw block is never closed");
  }

  void read_tag(std::size_t start, Kind opening, Kind closing) {
    emit(opening, start);
    at_ += is_at(at_, "+-") ? 1U : 0U;
    for (skip(Letter::space); at_ < source_.size() && !has_failed(); skip(Letter::space)) {
      const std::size_t first = at_;
      // Inside brackets, `}}` closes two of them.
      if (closers_.empty() &&
          (closing == Kind::output_end ? take("}}") || take("-}}") : take("%}") || take("-%}") || take("+%}"))) {
        emit(closing, first);
        return trim_after_tag(source_[first], closing == Kind::tag_end);
      }
      if (is_at(at_, decimal_digits)) {
        read_number();
      } else if (is_at(at_, "'\"")) {
        read_string();
      } else if (kind_of(next_letter()) == Letter::word) {
        skip(Letter::word);
        emit(Kind::name, first);
      } else {
        read_symbol();
      }
    }
  }

  // The end of digits with single underscores before them.
  [[nodiscard]] std::size_t end_of_digits(std::size_t at, std::string_view digits) const {
    while (is_at(at, digits) || (is_at(at, "_") && is_at(at + 1, digits))) ++at;
    return at;
  }

  void read_number() {
    const std::size_t start = at_;
    const std::size_t whole = end_of_digits(at_, decimal_digits);
    at_ = is_at(whole, ".") && is_at(whole + 1, decimal_digits) ? end_of_digits(whole + 1, decimal_digits) : whole;
    const std::size_t exponent = at_ + (is_at(at_ + 1, "+-") ? 2 : 1);
    if (is_at(at_, "eE") && is_at(exponent, decimal_digits)) at_ = end_of_digits(exponent, decimal_digits);
    // After a dot a number is an index, as in `a.0.1`.
    if (at_ > whole && source_[start - 1] != '.') return emit(Kind::fraction, start);
    at_ = source_[start] == '0' ? end_of_digits(start, "0") : whole;
    for (const auto& [prefix, digits] : {std::pair("bB", "01"), {"oO", "01234567"}, {"xX", "0123456789abcdefABCDEF"}}) {
      if (source_[start] == '0' && is_at(start + 1, prefix) && end_of_digits(start + 2, digits) > start + 2)
        at_ = end_of_digits(start + 2, digits);
    }
    emit(Kind::integer, start);
  }

  void read_string() {
    const std::size_t start = at_++;
    Lexeme string{Kind::string, start, ""};
    while (at_ < source_.size() && source_[at_] != source_[start]) {
      if (take("\r\n") || take("\r")) {
        string.value += '\n';
      } else if (!take("\\")) {
        string.value += source_[at_++];
      } else if (at_ < source_.size() && !read_escape(string)) {
        return refuse(at_ - 2, "this escape is not valid");
      }
    }
    if (at_ == source_.size()) return refuse(start, "this quote is never closed");
    ++at_;
    lexemes_.push_back(std::move(string));
  }

  bool read_escape(Lexeme& string) {
    constexpr std::string_view letters = "abfnrtv\\'\"";
    constexpr std::string_view meanings = "\a\b\f\n\r\t\v\\'\"";
    if (take("\r\n") || take("\r") || take("\n")) return true;
    const char letter = source_[at_];
    const bool is_octal = is_at(at_, "01234567");
    const std::size_t width = letter == 'x' ? 2 : letter == 'u' ? 4 : letter == 'U' ? 8 : is_octal ? 3 : 0;
    at_ += is_octal ? 0 : 1;
    if (width == 0) {
      const std::size_t known = letters.find(letter);
      string.value += known != std::string_view::npos ? std::string{meanings[known]} : std::string{'\\', letter};
      string.is_exact = string.is_exact && letter != 'N' && static_cast<unsigned char>(letter) < 0x80;
      return letter != 'N' || is_at(at_, "{");
    }
    const std::string_view digits = source_.substr(at_, width);
    std::uint32_t point = 0;
    const char* end = std::from_chars(digits.data(), digits.data() + digits.size(), point, is_octal ? 8 : 16).ptr;
    if ((!is_octal && end != digits.data() + width) || point > 0x10FFFF) return false;
    string.is_exact = string.is_exact && boost::locale::utf::is_valid_codepoint(point);
    Utf8::encode(point, std::back_inserter(string.value));
    at_ += static_cast<std::size_t>(end - digits.data());
    return true;
  }

  void read_symbol() {
    const std::size_t start = at_;
    for (const std::string_view pair : {"//", "**", "==", "!=", ">=", "<="}) {
      if (take(pair)) return emit(Kind::symbol, start);
    }
    const bool closes = is_at(at_, ")]}");
    if (closes ? !closers_.ends_with(source_[at_]) : !is_at(at_, "([{+-*/%~<>=.:|,;"))
      return refuse(start, fmt::format("unexpected `{}`", next_letter()));
    if (closes) closers_.pop_back();
    if (is_at(at_, "([{")) closers_ += source_[at_] == '(' ? ')' : source_[at_] == '[' ? ']' : '}';
    ++at_;
    emit(Kind::symbol, start);
  }

  std::string_view source_;
  std::size_t at_ = 0;
  std::string closers_;  // of the brackets that are open
  std::optional<Regex> word_letter_;
  std::vector<Lexeme> lexemes_;
};

}  // namespace

std::vector<Lexeme> lex(std::string_view source) {
  limits::template_size.enforce(source.size());
  return Lexer(source).run();
}

}  // namespace ckpt_doctor::jinja
