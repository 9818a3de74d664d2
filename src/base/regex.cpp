#include "base/regex.hpp"

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>

#include <string>

namespace ckpt_doctor {

Regex::Regex(std::string_view pattern, Text text) {
  // Limits at the start of a pattern can only be lowered by what follows them.
  const std::string bounded = "(*LIMIT_MATCH=20000)(*LIMIT_HEAP=4096)(?:" + std::string(pattern) + ")";
  int error = 0;
  PCRE2_SIZE offset = 0;
  pcre2_code* code = pcre2_compile(reinterpret_cast<PCRE2_SPTR>(bounded.data()), bounded.size(),
                                   text == Text::unicode ? PCRE2_UTF | PCRE2_UCP : 0, &error, &offset, nullptr);
  if (code != nullptr) code_ = std::shared_ptr<pcre2_code>(code, pcre2_code_free);
}

// Without a match, the result points nowhere.
std::optional<std::string_view> Regex::run(std::string_view text, std::size_t start, std::uint32_t options) {
  if (!code_) return std::nullopt;
  if (text.empty()) text = "";
  const std::unique_ptr<pcre2_match_data, decltype(&pcre2_match_data_free)> data(pcre2_match_data_create(1, nullptr),
                                                                                 pcre2_match_data_free);
  const int result = pcre2_match(static_cast<const pcre2_code*>(code_.get()), reinterpret_cast<PCRE2_SPTR>(text.data()),
                                 text.size(), start, options, data.get(), nullptr);
  if (result == PCRE2_ERROR_NOMATCH) return std::string_view();
  const PCRE2_SIZE* ends = pcre2_get_ovector_pointer(data.get());
  if (result >= 0) return text.substr(ends[0], ends[1] - ends[0]);
  code_.reset();
  return std::nullopt;
}

std::optional<bool> Regex::matches(std::string_view text) {
  const auto match = run(text, 0, PCRE2_ANCHORED | PCRE2_ENDANCHORED);
  return match ? std::optional(match->data() != nullptr) : std::nullopt;
}

std::optional<std::string_view> Regex::find(std::string_view text, std::size_t start) {
  return run(text, start, PCRE2_NOTEMPTY);
}

std::string Regex::replace_first(std::string_view text, std::string_view replacement) const {
  if (!code_) return std::string(text);
  std::string result(2 * text.size() + replacement.size() + 1, '\0');
  PCRE2_SIZE size = result.size();
  const int count = pcre2_substitute(
      static_cast<const pcre2_code*>(code_.get()), reinterpret_cast<PCRE2_SPTR>(text.data()), text.size(), 0,
      PCRE2_SUBSTITUTE_UNSET_EMPTY, nullptr, nullptr, reinterpret_cast<PCRE2_SPTR>(replacement.data()),
      replacement.size(), reinterpret_cast<PCRE2_UCHAR*>(result.data()), &size);
  return count > 0 ? result.substr(0, size) : std::string(text);
}

}  // namespace ckpt_doctor
