#include "analysis/loaders/target_table.hpp"

#include <fmt/core.h>

#include <array>

#include "base/embedded.hpp"

namespace ckpt_doctor {
namespace {

Outcome outcome_named(std::string_view word) {
  constexpr std::array<std::string_view, 7> words{"", "takes", "skips", "drops", "refuses", "needs-flag", "hashes"};
  const auto* found = std::find(words.begin(), words.end(), word);
  return found == words.end() ? Outcome::untried : static_cast<Outcome>(found - words.begin());
}

}  // namespace

Outcome Outcomes::of(std::string_view key) const {
  const auto found = std::ranges::find_if(rows_, [&](const architecture::Row& row) { return row[0] == key; });
  return found == rows_.end() ? Outcome::untried : outcome_named((*found)[1]);
}

Strings Outcomes::keys_with(Outcome outcome) const {
  Strings keys;
  for (const architecture::Row& row : rows_) {
    if (outcome_named(row[1]) == outcome) keys.emplace_back(row[0]);
  }
  return keys;
}

Outcomes TargetClass::list(std::string_view kind) const {
  return has(kind) ? Outcomes(target_record(*loader_, cell(kind))) : Outcomes();
}

Outcome TargetClass::outcome(std::string_view kind, std::string_view key) const {
  for (const Strings& row : rows(kind)) {
    if (matches_glob(row.at(0), key)) return outcome_named(row.at(1));
  }
  return Outcome::untried;
}

architecture::Record target_record(const Loader& loader, std::string_view header) {
  return architecture::find_record(embedded::table(fmt::format("targets/{}.txt", loader.id)), header)
      .value_or(architecture::Record());
}

std::optional<TargetClass> target_class(const Loader& loader, std::string_view name) {
  architecture::Record rows = target_record(loader, fmt::format("class {}", name));
  return rows.empty() ? std::nullopt : std::optional(TargetClass(loader, std::move(rows)));
}

}  // namespace ckpt_doctor
