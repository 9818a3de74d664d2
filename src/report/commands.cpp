#include "report/commands.hpp"

#include <fmt/format.h>

#include "base/path.hpp"
#include "base/wording.hpp"
#include "model/file_names.hpp"
#include "report/saves.hpp"
#include "report/summary.hpp"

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

// The names with each series of shards as one pattern. `wildcard` stands for a number of that many digits.
Strings folded_shards(Strings names, std::string (*wildcard)(std::size_t digits)) {
  Strings patterns;
  for (std::string& name : names) {
    if (const auto parsed = parse_weight_name(base_name(name)); parsed && parsed->shard_count >= 2) {
      const std::size_t end = name.rfind("-of-");
      const std::size_t start = name.rfind('-', end - 1) + 1;
      name.replace(start, end - start, wildcard(end - start));
    }
    if (!contains(patterns, name)) patterns.push_back(std::move(name));
  }
  return patterns;
}

std::string after_any_download(const Advice& advice, const std::string& command) {
  return advice.download.empty() ? command : advice.download + " && " + command;
}

bool needs_choice(const ReportedFinding& finding) {
  return !finding.choices.empty() && !(finding.fix && finding.fix->is_safe());
}

}  // namespace

std::string plain_fix_command(const CheckpointReport& checkpoint) {
  const Location& location = checkpoint.location;
  const std::string path =
      checkpoint.advice.local_folder.empty()
          ? location.path
          : join_path(checkpoint.advice.local_folder, relative_path(location.folder, location.path).value_or(""));
  return after_any_download(checkpoint.advice, fmt::format("ckpt-doctor check {} --fix", shell_path(path)));
}

std::string Commands::fix() const {
  std::string command = plain_fix_command(checkpoint);
  for (const auto& [flag, list] : {std::pair("target", &options.targets), std::pair("select", &options.select),
                                   std::pair("ignore", &options.ignore)}) {
    if (*list) command += fmt::format(" --{} {}", flag, shell_quote(join(list->value_or(Strings()), ",")));
  }
  if (!options.base.empty()) command += " --base " + shell_path(options.base);
  if (!options.source.empty()) command += " --source " + shell_path(options.source);
  if (!options.dtype.empty()) command += " --dtype " + options.dtype;
  if (!options.max_shard_size.empty()) command += " --max-shard-size " + shell_quote(options.max_shard_size);
  if (!options.output.empty()) command += " --output " + shell_path(options.output);
  if (options.deep) command += " --deep";
  if (options.run) command += " --run";
  for (const std::string& python : options.pythons)
    command += " --python " + (has(python, "/") ? shell_path(python) : shell_quote(python));
  if (!options.run_text.empty()) command += " --run-text " + shell_path(options.run_text);
  if (options.keep_tied) command += " --keep-tied";
  if (options.unsafe_fixes) command += " --unsafe-fixes";
  if (!checkpoint.advice.output.empty()) command += " --output " + shell_path(checkpoint.advice.output);
  // While a choice is open, the commands that are suggested bring their own --keep.
  if (checkpoint.advice.holds_kept_file && std::ranges::none_of(checkpoint.findings, needs_choice))
    command += " --keep " + shell_path(options.keep);
  return command;
}

NextStep Commands::next_step() const {
  const Verdict verdict = checkpoint.verdict();
  if (!checkpoint.failure.empty()) return {};
  const bool has_planned =
      any_open(checkpoint, [](const ReportedFinding& finding) { return finding.has_fix(ReportedFix::State::planned); });
  const bool is_safe_elsewhere = verdict != Verdict::damaged && !checkpoint.advice.output.empty() &&
                                 any_open(checkpoint, [](const ReportedFinding& finding) {
                                   return finding.fix && finding.fix->is_safe_elsewhere;
                                 });
  // No repair is worth its time while the values themselves are bad.
  const auto bad_values = std::ranges::find_if(checkpoint.findings, [](const ReportedFinding& finding) {
    return finding.severity == Severity::error && !finding.fix && !finding.is_curable && is_about_values(finding);
  });
  if (bad_values != checkpoint.findings.end()) return {"More on the cause:", "ckpt-doctor explain " + bad_values->rule};
  if (has_planned || is_safe_elsewhere || verdict == Verdict::repairable) return {"Run:", fix()};
  const ReportedFinding* first = nullptr;
  for (const ReportedFinding& finding : checkpoint.findings) {
    if (finding.severity == Severity::note || finding.is_fixed() ||
        (checkpoint.own_verdict() == Verdict::damaged && finding.is_curable))
      continue;
    if (first == nullptr) first = &finding;
    if (checkpoint.own_verdict() == Verdict::damaged) break;
    if (finding.fix && !finding.fix->is_safe())
      return {"If what the fix assumes is true, run:", fix() + " --unsafe-fixes"};
    if (const Strings commands = compare(finding); !commands.empty()) return {"Before you choose, run:", commands[0]};
    if (needs_choice(finding))
      return {"Before you choose, run:", "ckpt-doctor inspect " + shell_path(checkpoint.location.path)};
  }
  return first != nullptr ? NextStep{"More on the cause:", "ckpt-doctor explain " + first->rule} : NextStep();
}

Strings Commands::compare(const ReportedFinding& finding) const {
  if (finding.is_fixed() || !needs_choice(finding) || finding.choices.size() < 2 || !finding.are_choices_comparable)
    return {};
  const Advice& advice = checkpoint.advice;
  const std::string& folder = advice.local_folder.empty() ? checkpoint.location.folder : advice.local_folder;
  const auto path_of = [&](const std::string& name) { return shell_path(join_path(folder, name)); };
  return {after_any_download(
      advice, fmt::format("ckpt-doctor diff {} {}", path_of(finding.choices[0]), path_of(finding.choices[1])))};
}

Strings Commands::choose(const ReportedFinding& finding) const {
  if (finding.is_fixed() || !needs_choice(finding)) return {};
  return transformed(finding.choices, [&](const std::string& file) { return fix() + " --keep " + shell_path(file); });
}

// What is safe to delete depends on the repository: its .gitignore may hold back the files that replace the old ones.
std::string Commands::check_upload() const {
  const Location& location = checkpoint.location;
  const Changes& changes = checkpoint.changes;
  if (changes.removed.empty() || location.path != location.folder) return "";
  const std::string folder =
      changes.destination.empty() ? location.folder : join_path(changes.destination, location.below_root);
  return fmt::format("ckpt-doctor check {} --upload-to {}", shell_path(folder),
                     shell_quote(join_path("hf://OWNER/NAME", location.in_repository)));
}

Strings upload_commands(const std::string& repository, const std::string& folder, const std::string& place,
                        const Strings& deleted, const std::string& flags) {
  if (deleted.empty()) return {};
  // hf takes a folder with these characters for a glob.
  const bool is_plain = folder.find_first_of("*?[") == std::string::npos;
  // hf's `*` also matches slashes, and would reach into other folders.
  const Strings patterns = folded_shards(transformed(deleted, escaped_for_glob),
                                         [](std::size_t digits) { return std::string(digits, '?'); });

  const auto upload_with = [&](const std::string& deletion) {
    const std::string upload = fmt::format("hf upload {} {} {}{}{}", repository, is_plain ? shell_path(folder) : ".",
                                           place.empty() ? "." : shell_path(place), flags, deletion);
    return is_plain ? upload : fmt::format("(cd {} && {})", shell_path(folder), upload);
  };
  // hf may split an upload into several commits, and deletes in the first. So nothing is deleted until all is there.
  Strings commands{upload_with("")};
  // One command for each pattern: huggingface_hub 0.36 keeps only the last --delete, and later versions take no list.
  for (const std::string& pattern : patterns) commands.push_back(upload_with(" --delete " + shell_quote(pattern)));
  return commands;
}

std::string assumption_of(const ReportedFix& fix) {
  return fix.guess + (fix.is_safe_elsewhere ? "; with --output DIR this is safe" : "");
}

Strings folded_files(const Strings& names) {
  return folded_shards(names, [](std::size_t /*digits*/) { return std::string("*"); });
}

}  // namespace ckpt_doctor
