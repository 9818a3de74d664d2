#pragma once

#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "base/regex.hpp"
#include "base/text.hpp"

namespace ckpt_doctor::lora {

// The keys of rank_pattern or alpha_pattern. Each is a regular expression for the end of a module's path. There may be
// one for every module, so a path is tried only on those whose plain text it holds.
class PatternList {
 public:
  explicit PatternList(const Strings& keys = {});

  struct Match {
    std::optional<std::size_t> key;  // the first that matches
    bool is_doubtful = false;        // an earlier one could not be evaluated
  };
  Match find(std::string_view path);

 private:
  struct Pattern {
    std::string key;
    std::optional<Regex> regex;  // nothing for a key of plain words and dots
  };

  // Text that is in every path that a pattern matches. A dot stands for any character.
  struct Clue {
    std::string text;
    std::size_t pattern;
  };

  struct Search {
    std::vector<std::size_t> candidates;
    std::size_t steps_left;
  };

  static bool follow(std::span<const Clue> clues, std::string_view text, std::size_t depth, Search& search);

  std::vector<Pattern> patterns_;
  std::vector<Clue> clues_;  // sorted
  std::vector<std::size_t> without_clue_;
};

}  // namespace ckpt_doctor::lora
