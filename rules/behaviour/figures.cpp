#include "rules/behaviour/figures.hpp"

#include <cmath>

namespace ckpt_doctor::rules {

double guess_of(const Trial& trial) { return std::log(static_cast<double>(trial.vocabulary)); }

double stop_chance_of(const Stopping& stopping) {
  double sum = 0;
  for (const Chance& stop : stopping.stops) sum += stop.chance;
  return std::min(sum, 1.0);
}

std::string percent(double chance) { return fmt::format("{:.{}f}%", 100 * chance, chance < 0.1 ? 1 : 0); }

std::string losses_text(const Trial& trial, const Losses& losses) {
  Strings parts{fmt::format("{:.2f} on {} text", losses.prose, trial.has_users_text ? "your" : "plain")};
  if (losses.copy) parts.push_back(fmt::format("{:.2f} on a copy", *losses.copy));
  if (losses.far_copy)
    parts.push_back(fmt::format("{:.2f} on a copy {} positions later", *losses.far_copy, with_commas(trial.distance)));
  return listing(parts);
}

std::string figures_of(const Trial& trial) {
  if (!trial.losses) return trial.library + ": its loss is not finite.";
  std::string text = fmt::format("{}: its loss is {}. A guess gets {:.2f}.", trial.library,
                                 losses_text(trial, *trial.losses), guess_of(trial));
  if (trial.stopping)
    text += fmt::format(" Its chance of stopping after an answer is {}.", percent(stop_chance_of(*trial.stopping)));
  return text;
}

Finding& add_once(Findings& findings, Severity severity, const std::string& file, const std::string& message) {
  const auto known = std::ranges::find(findings.found, message, &Finding::message);
  Finding& finding = known != findings.found.end() ? *known : findings.add(severity, file, "{}", message);
  finding.severity = std::max(finding.severity, severity);
  finding.blocks_repair = false;
  return finding;
}

void leave_unchecked(const Context& context, const Trial& trial, const std::string& why, Findings& findings) {
  findings.unchecked(Aspect::behaviour,
                     context.settings.trials->size() > 1 ? fmt::format("under {}, {}", trial.library, why) : why);
}

std::string weights_name_of(const Context& context) {
  const std::vector<const WeightSet*> sets = context.primary_sets();
  return sets.empty() ? config_name() : sets[0]->name();
}

}  // namespace ckpt_doctor::rules
