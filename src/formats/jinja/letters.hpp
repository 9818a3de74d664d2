#pragma once

#include <cstdint>
#include <string_view>
#include <vector>

// Python's view of a UTF-8 text, as code points.
namespace ckpt_doctor::jinja {

std::string_view first_letter(std::string_view text);  // empty for an empty text
std::string_view last_letter(std::string_view text);
std::vector<std::string_view> letters_of(std::string_view text);
std::uint32_t code_of(std::string_view letter);

bool is_space(std::string_view letter);
std::string_view without_leading_space(std::string_view text);
std::string_view without_trailing_space(std::string_view text);

}  // namespace ckpt_doctor::jinja
