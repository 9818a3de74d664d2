#include "ckpt_doctor/report/report.hpp"

#include "ckpt_doctor/io/wording.hpp"
#include "ckpt_doctor/model/file_names.hpp"

namespace ckpt_doctor {

namespace {

std::string escaped_for_glob(std::string_view name) {
  std::string pattern;
  for (const char letter : name) {
    const bool is_special = letter == '*' || letter == '?' || letter == '[' || (letter == '-' && pattern.empty());
    pattern += is_special ? fmt::format("[{}]", letter) : std::string(1, letter);
  }
  return pattern;
}

}  // namespace

Strings choice_commands(const Outcome& outcome, const Finding& finding) {
  Strings commands;
  if (finding.fix && finding.fix->is_safe()) return commands;
  const auto path_of = [&](const std::string& name) { return shell_path(join_path(outcome.folder, name)); };
  if (finding.choices.size() >= 2 && finding.are_choices_comparable) {
    commands.push_back(fmt::format("ckpt-doctor diff {} {}", path_of(finding.choices[0]), path_of(finding.choices[1])));
  }
  for (const std::string& name : finding.choices)
    commands.push_back(outcome.fix_command + " --keep " + shell_path(name));
  return commands;
}

Strings folded_files(const Strings& names) {
  Strings patterns;
  for (std::string name : names) {
    const auto parsed = parse_weight_name(name);
    const std::size_t series = name.rfind("-of-");
    if (parsed && parsed->shard_count > 1)
      name = name.substr(0, name.rfind('-', series - 1)) + "-*" + name.substr(series);
    if (!contains(patterns, name)) patterns.push_back(name);
  }
  return patterns;
}

Strings upload_commands(const Outcome& outcome) {
  if (outcome.path != outcome.folder && outcome.writes_elsewhere) return {};
  const std::string folder =
      outcome.destination.empty() ? outcome.folder : join_path(outcome.destination, outcome.place_below_root);
  const std::string& place = outcome.path_in_repository;
  // hf takes a folder with these characters for a glob.
  const bool is_plain = folder.find_first_of("*?[") == std::string::npos;
  Strings names = outcome.removed;
  for (std::string& name : names) name = escaped_for_glob(name);

  // One command for each pattern: huggingface_hub 0.36 keeps only the last --delete, and later versions take no list.
  Strings commands;
  for (const std::string& pattern : folded_files(names)) {
    const std::string upload = fmt::format("hf upload REPO {} {} --delete {}", is_plain ? shell_path(folder) : ".",
                                           place.empty() ? "." : shell_path(place), shell_quote(pattern));
    commands.push_back(is_plain ? upload : fmt::format("(cd {} && {})", shell_path(folder), upload));
  }
  return commands;
}

}  // namespace ckpt_doctor
