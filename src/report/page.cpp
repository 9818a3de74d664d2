#include "report/page.hpp"

#include <fmt/format.h>

#include "base/text.hpp"
#include "base/unicode.hpp"

namespace ckpt_doctor {
namespace {

std::size_t columns_of(std::string_view text) {
  const auto starts_letter = [](char byte) { return (static_cast<unsigned char>(byte) & 0xC0U) != 0x80; };
  return static_cast<std::size_t>(std::ranges::count_if(text, starts_letter));
}

}  // namespace

std::string Page::coloured(std::string_view colour, const std::string& text) const {
  return style_.has_colour && !colour.empty() && !text.empty() ? fmt::format("\x1b[{}m{}\x1b[0m", colour, text) : text;
}

bool Page::fits(std::size_t indent, std::string_view text) const {
  return style_.width == 0 || indent + columns_of(text) <= style_.width;
}

void Page::paragraph(std::size_t indent, const std::vector<Span>& spans) {
  text_.append(indent, ' ');
  std::size_t column = indent;
  for (const Span& span : spans) {
    const std::string escaped = printable(span.text);
    std::string piece;
    for (std::string_view rest = escaped; !rest.empty();) {
      std::string word(rest.substr(0, rest.find(' ', 1)));  // with the space before it
      rest.remove_prefix(word.size());
      if (word[0] == ' ' && word.size() > 1 && column > indent + 2 && !fits(column, word)) {
        column = indent == 0 || spans.size() > 1 ? indent + 2 : indent;
        text_ += coloured(span.colour, std::exchange(piece, "")) + '\n' + std::string(column, ' ');
        word = printable(word.substr(1));  // it now starts a line
      }
      column += columns_of(word);
      piece += word;
    }
    text_ += coloured(span.colour, piece);
  }
  text_ += '\n';
}

void Page::command(std::size_t indent, const Span& lead, const std::string& command) {
  const bool is_on_one_line = lead.text.empty() || fits(indent, lead.text + " " + command);
  if (!is_on_one_line) paragraph(indent, {lead});
  text_.append(is_on_one_line ? indent : indent + 2, ' ');
  if (is_on_one_line && !lead.text.empty()) text_ += coloured(lead.colour, printable(lead.text)) + ' ';
  text_ += coloured("1", printable(command)) + '\n';
}

void Page::table(const std::vector<std::vector<Span>>& rows, std::size_t numbers) {
  std::vector<std::size_t> widths;
  for (const auto& row : rows) {
    widths.resize(std::max(widths.size(), row.size()));
    for (std::size_t at = 0; at < row.size(); ++at)
      widths[at] = std::max(widths[at], columns_of(printable(row[at].text)));
  }
  for (const auto& row : rows) {
    for (std::size_t at = 0; at < row.size(); ++at) {
      const std::string cell = printable(row[at].text);
      const std::size_t padding = widths[at] - columns_of(cell);
      text_.append((at > 0 ? 2 : 0) + (at == numbers ? padding : 0), ' ').append(coloured(row[at].colour, cell));
      if (at != numbers && at + 1 < row.size()) text_.append(padding, ' ');
    }
    text_ += '\n';
  }
}

void Page::end_block() {
  if (!text_.empty() && !text_.ends_with("\n\n")) text_ += '\n';
}

std::string Page::text() && {
  if (text_.ends_with("\n\n")) text_.pop_back();
  return std::move(text_);
}

}  // namespace ckpt_doctor
