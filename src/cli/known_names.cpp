#include "ckpt_doctor/cli/known_names.hpp"

#include "ckpt_doctor/io/wording.hpp"
#include "ckpt_doctor/rules/registry.hpp"

namespace ckpt_doctor {

void require_known(std::string_view what, const std::string& name, const Strings& known) {
  if (contains(known, name)) return;
  if (const auto guess = nearest(name, known)) fail("unknown {} '{}'; did you mean '{}'?", what, name, *guess);
  if (known.size() <= 8) fail("unknown {} '{}'; choose from {}", what, name, join(known, ", "));
  fail("unknown {} '{}'; ckpt-doctor {} lists them", what, name, what == "rule" ? "explain" : "--help");
}

void require_rules(const Strings& names) {
  Strings known;
  for (const Rule& rule : all_rules()) known.emplace_back(rule.name);
  for (const std::string& name : names) require_known("rule", name, known);
}

void require_targets(const Strings& names) {
  Strings known;
  for (const Loader& loader : all_loaders()) known.push_back(loader.id);
  for (const std::string& name : names) require_known("target", name, known);
}

}  // namespace ckpt_doctor
