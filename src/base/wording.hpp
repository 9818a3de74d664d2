#pragma once

#include "base/text.hpp"

// The pieces of messages.
namespace ckpt_doctor {

std::string with_commas(std::uint64_t number);
std::string count_of(std::uint64_t count, std::string_view noun);        // "1 shard", "3 shards"
std::string count_is(std::uint64_t count, std::string_view noun);        // "1 shard is", "3 shards are"
std::string human_size(std::uint64_t bytes);                             // "13.5 GB"
std::string listing(const Strings& items, std::size_t most = 4);         // "a, b and 7 more"
std::string line_and_column(std::string_view text, std::size_t offset);  // "line 3, column 7"
std::string shell_quote(std::string_view word);
std::string shell_path(std::string_view path);  // quoted, and never taken for a flag

// The candidate that `word` is probably a typo of.
std::optional<std::string> nearest(std::string_view word, const Strings& candidates);

}  // namespace ckpt_doctor
