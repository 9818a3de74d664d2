#include "ckpt_doctor/report/report.hpp"

#include "ckpt_doctor/io/wording.hpp"

namespace ckpt_doctor {

Strings choice_commands(const Outcome& outcome, const Finding& finding) {
  Strings commands;
  if (finding.fix && finding.fix->is_safe()) return commands;
  const auto path_of = [&](const std::string& name) { return shell_quote(join_path(outcome.folder, name)); };
  if (finding.choices.size() >= 2 && finding.are_choices_comparable) {
    commands.push_back(fmt::format("ckpt-doctor diff {} {}", path_of(finding.choices[0]), path_of(finding.choices[1])));
  }
  for (const std::string& name : finding.choices)
    commands.push_back(outcome.fix_command + " --keep " + shell_quote(name));
  return commands;
}

}  // namespace ckpt_doctor
