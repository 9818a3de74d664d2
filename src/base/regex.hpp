#pragma once

#include <memory>
#include <optional>
#include <string_view>

namespace ckpt_doctor {

// A Python-style regular expression from a config file. Its work is bounded, whatever the pattern.
class Regex {
 public:
  explicit Regex(std::string_view pattern);

  // Whether it matches all of `text`. Nothing for a pattern that is invalid, or once it has used up its time.
  std::optional<bool> matches(std::string_view text);

  // The text with its first match replaced. `${1}` in the replacement is a group, and empty if that took no part.
  [[nodiscard]] std::string replace_first(std::string_view text, std::string_view replacement) const;

 private:
  std::shared_ptr<void> code_;
};

}  // namespace ckpt_doctor
