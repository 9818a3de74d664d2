#pragma once

#include "base/text.hpp"

namespace ckpt_doctor {

// What a pasted error or log says. rules/data/errors.json has the patterns.
struct LogReading {
  Strings rules;      // the likeliest first; none if the error is not known to be about a checkpoint
  std::string cause;  // without rules: what the error is about instead, if that is known
  std::string cure{};
  std::string flags{};           // that the check needs to show it
  std::size_t likely_count = 4;  // of the rules; the rest only share some words with the error
  std::string path{};            // of the checkpoint, if the log names it
  std::string earlier_rule{};    // of a warning that came before an unrelated error
};

LogReading read_log(std::string_view log);

}  // namespace ckpt_doctor
