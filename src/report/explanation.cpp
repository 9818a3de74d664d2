#include <fmt/format.h>

#include "base/wording.hpp"
#include "ckpt_doctor/explain.hpp"
#include "engine/rule.hpp"
#include "report/log_matching.hpp"
#include "report/page.hpp"
#include "rules/registry.hpp"

namespace ckpt_doctor {

Explanation explain_error(std::string_view log, const TextStyle& style) {
  LogReading reading = read_log(log);
  Page page(style);
  const std::string check = "ckpt-doctor check " + (reading.path.empty() ? "PATH" : shell_path(reading.path));
  if (reading.rules.empty()) {
    page.line(reading.cause.empty()
                  ? "ckpt-doctor does not know that error. It may have nothing to do with a checkpoint."
                  : reading.cause + " That is no fault in a checkpoint's files.");
    if (!reading.earlier_rule.empty())
      page.line(fmt::format("An earlier warning in the log looks like {}. It may be harmless.", reading.earlier_rule));
    page.command(0, {"To examine a folder anyway, run:"}, check);
    return {{}, std::move(page).text()};
  }
  page.paragraph(0, {{"Likeliest cause:", "36"}, {" " + reading.rules[0], "1"}});
  page.line(reading.cause, 2);
  page.paragraph(0, {{"Cure:", "36"}, {" " + reading.cure}});
  Strings others(reading.rules.begin() + 1, reading.rules.end());
  others.resize(std::min(others.size(), reading.likely_count - 1));
  if (!others.empty()) page.line(fmt::format("The same error can come from {}.", listing(others)));
  page.line(fmt::format("`ckpt-doctor explain {}` says more.", reading.rules[0]));
  const bool reads_values = reading.flags.empty() && rule_named(reading.rules[0]).stage == Stage::values;
  page.command(0, {"To confirm it, run:", "36"},
               check + (reads_values            ? " --deep"
                        : reading.flags.empty() ? ""
                                                : " " + reading.flags));
  return {std::move(reading.rules), std::move(page).text()};
}

}  // namespace ckpt_doctor
