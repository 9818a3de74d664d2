#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string_view>

namespace ckpt_doctor {

// A Python-style regular expression from a config file. Its work is bounded, whatever the pattern.
class Regex {
 public:
  enum class Text { bytes, unicode };
  explicit Regex(std::string_view pattern, Text text = Text::bytes);

  // Whether it matches all of `text`. Nothing for a pattern that is invalid, or once it has used up its time.
  std::optional<bool> matches(std::string_view text);

  // The first match at or after `start`: a part of `text`, or empty. Nothing in the same cases as above.
  std::optional<std::string_view> find(std::string_view text, std::size_t start);

  // The text with its first match replaced. `${1}` in the replacement is a group, and empty if that took no part.
  [[nodiscard]] std::string replace_first(std::string_view text, std::string_view replacement) const;

 private:
  std::optional<std::string_view> run(std::string_view text, std::size_t start, std::uint32_t options);

  std::shared_ptr<void> code_;
};

}  // namespace ckpt_doctor
