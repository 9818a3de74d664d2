#include "base/wording.hpp"

#include <fmt/core.h>

#include <array>
#include <numeric>

#include "base/unicode.hpp"

namespace ckpt_doctor {
namespace {

// Counts a swap of neighbours as one edit, since that is the commonest typo.
std::size_t edit_distance(std::string_view left, std::string_view right) {
  std::vector<std::vector<std::size_t>> cost(left.size() + 1, std::vector<std::size_t>(right.size() + 1));
  std::iota(cost[0].begin(), cost[0].end(), 0);
  for (std::size_t i = 1; i <= left.size(); ++i) {
    cost[i][0] = i;
    for (std::size_t j = 1; j <= right.size(); ++j) {
      const std::size_t change = left[i - 1] == right[j - 1] ? 0 : 1;
      cost[i][j] = std::min({cost[i - 1][j] + 1, cost[i][j - 1] + 1, cost[i - 1][j - 1] + change});
      if (i > 1 && j > 1 && left[i - 1] == right[j - 2] && left[i - 2] == right[j - 1]) {
        cost[i][j] = std::min(cost[i][j], cost[i - 2][j - 2] + 1);
      }
    }
  }
  return cost.back().back();
}

}  // namespace

std::optional<std::string> nearest(std::string_view word, const Strings& candidates) {
  std::optional<std::string> best;
  std::size_t best_distance = word.size() / 3 + 1;
  for (const std::string& candidate : candidates) {
    if (word.size() > 2 * candidate.size()) continue;
    const bool is_part = word.size() >= 4 && has(candidate, word);
    const std::size_t distance = std::min(edit_distance(word, candidate), is_part ? word.size() / 3 : word.size());
    if (distance < best_distance) {
      best_distance = distance;
      best = candidate;
    }
  }
  return best;
}

std::string with_commas(std::uint64_t number) {
  std::string digits = std::to_string(number);
  for (std::size_t place = digits.size(); place > 3; place -= 3) digits.insert(place - 3, ",");
  return digits;
}

std::string count_of(std::uint64_t count, std::string_view noun) {
  return fmt::format("{} {}{}", with_commas(count), noun, count == 1 ? "" : "s");
}

std::string count_is(std::uint64_t count, std::string_view noun) {
  return count_of(count, noun) + (count == 1 ? " is" : " are");
}

std::string human_size(std::uint64_t bytes) {
  if (bytes < 1000) return count_of(bytes, "byte");
  constexpr std::array units{"kB", "MB", "GB", "TB", "PB", "EB"};
  double amount = static_cast<double>(bytes) / 1000;
  std::size_t unit = 0;
  for (; amount >= 999.95; ++unit) amount /= 1000;
  return fmt::format("{:.1f} {}", amount, units.at(unit));
}

std::string listing(const Strings& items, std::size_t most) {
  if (items.size() < 2) return join(items, "");
  const bool is_cut = items.size() > most + 1;  // "1 more" would be no shorter than its name
  const Strings shown(items.begin(), is_cut ? items.begin() + static_cast<std::ptrdiff_t>(most) : items.end() - 1);
  return join(shown, ", ") + " and " + (is_cut ? with_commas(items.size() - most) + " more" : items.back());
}

std::string line_and_column(std::string_view text, std::size_t offset) {
  const std::string_view before = text.substr(0, offset);
  const std::string_view line = before.substr(before.rfind('\n') + 1);
  const auto starts_letter = [](char byte) { return (static_cast<unsigned char>(byte) & 0xC0U) != 0x80; };
  return fmt::format("line {}, column {}", std::count(before.begin(), before.end(), '\n') + 1,
                     std::count_if(line.begin(), line.end(), starts_letter) + 1);
}

std::string shell_quote(std::string_view word) {
  constexpr std::string_view plain = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_-+=.,/:@%";
  // zsh expands a leading = to a program's path.
  const bool is_shown_as_it_is = printable(word) == word;
  if (is_shown_as_it_is && !word.empty() && word[0] != '=' && word.find_first_not_of(plain) == std::string_view::npos)
    return std::string(word);
  if (!is_shown_as_it_is) {
    // Reports spell out control characters, and only this kind of quotes turns them back.
    std::string escaped = "$'";
    for (const char letter : word) {
      const bool is_plain = letter != ':' && has(plain, std::string_view(&letter, 1));
      escaped += is_plain ? std::string(1, letter) : fmt::format("\\{:03o}", static_cast<unsigned char>(letter));
    }
    return escaped + "'";
  }
  std::string quoted = "'";
  for (const char letter : word) quoted += letter == '\'' ? std::string("'\\''") : std::string(1, letter);
  return quoted + "'";
}

std::string shell_path(std::string_view path) {
  return shell_quote(path.starts_with('-') ? "./" + std::string(path) : path);
}

}  // namespace ckpt_doctor
