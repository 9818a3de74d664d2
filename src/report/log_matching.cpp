#include "ckpt_doctor/explain.hpp"
#include "engine/rule.hpp"
#include "rules/registry.hpp"

namespace ckpt_doctor {
namespace {

// Terminals and issue trackers break lines and indent them, so any run of white space counts as one space.
std::string on_one_line(std::string_view log) {
  std::string line;
  for (const char letter : lower_case(log)) {
    const bool is_blank = letter == ' ' || letter == '\n' || letter == '\r' || letter == '\t';
    if (!is_blank || !line.ends_with(' ')) line += is_blank ? ' ' : letter;
  }
  return line + " ";
}

// A gap spans only a short way, so that two unrelated lines of a long log do not make a match.
bool occurs_in(std::string_view message, std::string_view log) {
  constexpr std::size_t longest_gap = 300;
  const std::string lowered = lower_case(message);
  const auto parts = split(lowered, '*');
  for (std::size_t start = log.find(parts[0]); start != std::string_view::npos; start = log.find(parts[0], start + 1)) {
    std::size_t end = start + parts[0].size();
    const bool has_rest = std::all_of(parts.begin() + 1, parts.end(), [&](std::string_view part) {
      const std::size_t gap = log.substr(end, longest_gap + part.size()).find(part);
      end += gap + part.size();
      return gap != std::string_view::npos;
    });
    if (has_rest) return true;
  }
  return false;
}

}  // namespace

Strings rules_behind(std::string_view log) {
  const std::string line = on_one_line(log);
  std::vector<std::pair<std::size_t, const Rule*>> matches;
  for (const Rule& rule : all_rules()) {
    std::size_t longest = rule.recognises != nullptr && rule.recognises(log) ? line.size() : 0;
    for (const std::string_view message : rule.messages) {
      if (occurs_in(message, line)) longest = std::max(longest, message.size());
    }
    if (longest > 0) matches.emplace_back(longest, &rule);
  }
  std::ranges::stable_sort(matches, std::greater(), [](const auto& match) { return match.first; });
  return transformed(matches, [](const auto& match) { return std::string(match.second->name); });
}

}  // namespace ckpt_doctor
