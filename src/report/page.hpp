#pragma once

#include "ckpt_doctor/report.hpp"

namespace ckpt_doctor {

// Lines for a terminal. All text is escaped, so that nothing from a file can steer it.
class Page {
 public:
  struct Span {
    std::string text;
    std::string_view colour{};  // an SGR code
  };

  explicit Page(const TextStyle& style) : style_(style) {}

  // Breaks between words at the terminal's width. What follows a label, or starts at the margin, is indented further.
  void paragraph(std::size_t indent, const std::vector<Span>& spans);
  void line(std::string text, std::size_t indent = 0) { paragraph(indent, {{std::move(text)}}); }
  // Never broken, so that it can be pasted.
  void command(std::size_t indent, const Span& lead, const std::string& command);
  // Columns are padded, and the one at `numbers` is set to the right.
  void table(const std::vector<std::vector<Span>>& rows, std::size_t numbers);
  void end_block();

  [[nodiscard]] bool fits(std::size_t indent, std::string_view text) const;
  [[nodiscard]] bool shows_all() const { return style_.verbosity == Verbosity::verbose; }
  [[nodiscard]] std::string text() &&;

 private:
  [[nodiscard]] std::string coloured(std::string_view colour, const std::string& text) const;

  TextStyle style_;
  std::string text_;
};

}  // namespace ckpt_doctor
