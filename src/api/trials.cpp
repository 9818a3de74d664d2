#include "api/trials.hpp"

#include "analysis/loaders/loaders.hpp"
#include "api/advice.hpp"
#include "api/probe.hpp"
#include "api/trial_findings.hpp"
#include "api/trial_request.hpp"
#include "base/limits.hpp"
#include "base/reading.hpp"
#include "base/unicode.hpp"
#include "base/wording.hpp"
#include "rules/behaviour/figures.hpp"
#include "rules/registry.hpp"
#include "scan/scan.hpp"
#include "source/local_disk.hpp"

namespace ckpt_doctor {
namespace {

std::string run_text_in(const std::string& path) {
  if (path.empty()) return "";
  const FileStatus status = status_of(path);
  if (status.type != FileType::regular)
    fail("--run-text {}: {}", path, status.error != 0 ? system_message(status.error) : "it is no file");
  if (status.size > limits::run_text.most) fail("--run-text {} {}", path, limits::run_text.complaint());
  const DecodedText decoded = decode_text(Bytes(read_whole_file(local_disk(), path)));
  const std::string_view text = trim(decoded.text.view());
  if (text.empty() || !is_utf8(text)) fail("--run-text {} holds no text in UTF-8", path);
  return std::string(text);
}

// Such a folder is never handed to a library. It may hold a pickle that runs code.
bool has_unfit_files(const CheckpointReport& report) {
  const auto is_unfit = [](const ReportedFinding& finding) {
    return finding.blocks_repair && !finding.is_fixed() && rule_named(finding.rule).stage <= Stage::layout;
  };
  return !report.ignored_blockers.empty() || std::ranges::any_of(report.findings, is_unfit);
}

// The rules' `trial_check`s, as rules of their own.
std::vector<Rule> trial_rules() {
  std::vector<Rule> rules;
  for (const Rule& rule : all_rules()) {
    if (rule.trial_check)
      rules.push_back({.name = rule.name,
                       .stage = Stage::text,
                       .aspect = Aspect::behaviour,
                       .check = rule.trial_check,
                       .second_aspect = aspect_of(rule)});
  }
  return rules;
}

void remark_on_figures(Trial trial, bool was_fixed, CheckpointReport& report) {
  if (!trial.losses) return;
  if (was_fixed) trial.stopping.reset();  // it has other stop tokens now
  const std::string figures = rules::figures_of(trial);
  const auto shows_them = [&](const ReportedFinding& finding) { return contains(finding.details, figures); };
  if (std::ranges::none_of(report.findings, shows_them)) report.remarks.push_back("Ran under " + figures);
}

std::string test_text_for(const Settings& settings) {
  for (const Loader& loader : all_loaders()) {
    if (!loader.test_text.empty() && contains(settings.targets, loader.id)) return loader.test_text;
  }
  return "";
}

void close_gaps(const Coverage& of_run, Coverage& coverage) {
  std::erase_if(coverage.unchecked, [&](const Unchecked& gap) {
    const bool is_closed = gap.flag == "--run" && contains(of_run.checked, gap.what);
    if (is_closed) coverage.checked.push_back(gap.what);
    return is_closed;
  });
}

// What shaped the repair has been obeyed by now.
Settings settings_for_result(const Settings& given) {
  return {.targets = given.targets,
          .select = given.select,
          .ignore = given.ignore,
          .tensor_ignores = given.tensor_ignores,
          .meant_empty = given.meant_empty,
          .base = given.base,
          .keep_tied = given.keep_tied,
          .unsafe_fixes = given.unsafe_fixes};
}

}  // namespace

Trials::Trials(const Options& options, Repairer& repairer, const Strings& paths)
    : options_(options),
      repairer_(repairer),
      pythons_(options.pythons.empty() ? Strings{"python3"} : options.pythons),
      text_(run_text_in(options.run_text)) {
  Strings untrusted = paths;
  if (!options.base.empty()) untrusted.push_back(options.base);
  for (const std::string& python : pythons_) require_libraries(python, untrusted);
}

Trial Trials::trial_in(const std::string& python, const Json& request, const Strings& folders, std::string& failure) {
  try {
    if (was_interrupted_) throw Interrupted();
    Trial trial = run_probe(python, request, folders);
    trial.has_users_text = !text_.empty();
    if (trial.is_out_of_memory) throw ProbeStopped("the run ran out of memory");
    if (trial.failures.empty() && trial.obstacles.empty() && !trial.losses && trial.not_finite.empty())
      throw ProbeStopped("the probe measured nothing");
    if (!trial.losses && !trial.obstacles.empty()) trial.obstacles = {"not run: " + trial.obstacles.back()};
    return trial;
  } catch (const Interrupted&) {
    was_interrupted_ = true;
    failure = "the run was interrupted";
  } catch (const Error& error) {
    failure = error.what();
  }
  return {.library = python, .obstacles = {failure}};
}

void Trials::try_model(const TrialSubject& subject, CheckpointReport& report, Strings& failures) {
  const auto leave_untried = [&](std::string why) { add_gap(report.coverage, {Aspect::behaviour, std::move(why)}); };
  std::erase_if(report.coverage.unchecked, [](const Unchecked& gap) { return gap.what == Aspect::behaviour; });
  if (has_unfit_files(report)) return leave_untried("skipped while weights are lost, unreadable or in conflict");
  const bool is_copy = subject.settings.is_copied;
  if (!report.failure.empty() || (is_copy && report.changes.destination.empty()) || repairer_.was_interrupted())
    return leave_untried("the repair left no result to run");
  if (!is_copy && !subject.lone_file.empty()) return leave_untried("not run: only a folder can be");

  Checkpoint result = scan_checkpoint(
      local_disk(), is_copy ? without_trailing_slashes(join_path(options_.output, report.location.below_root))
                            : report.location.folder);
  TrialRequest request = trial_request_for(result, subject.settings.base);
  if (!request.obstacle.empty()) return leave_untried("not run: " + request.obstacle);
  request.fields["text"] = text_;
  request.fields["test_text"] = test_text_for(subject.settings);
  std::vector<Trial> trials;
  for (const std::string& python : pythons_) {
    std::string failure;
    Trial& trial = trials.emplace_back(trial_in(python, request.fields, request.folders, failure));
    if (!failure.empty())
      failures.push_back(fmt::format("{} was not run to the end: {}", report.location.path, failure));
    match_load_failures(trial, report);
  }

  Settings settings = settings_for_result(subject.settings);
  settings.trials = std::make_shared<const std::vector<Trial>>(std::move(trials));
  Diagnosis judged = diagnose(std::move(result), settings, trial_rules());
  const auto measured = std::exchange(settings.trials, nullptr);
  if (judged.repaired && subject.may_write && !report.is_blocked && !was_interrupted_)
    apply_fixes(std::move(*judged.repaired), settings, judged.report, report);
  add_trial_findings(std::move(judged.report.findings), report);
  for (const Trial& trial : *measured) remark_on_figures(trial, !judged.report.changes.written.empty(), report);
  close_gaps(judged.report.coverage, report.coverage);
  const std::vector<Unchecked>& gaps = judged.report.coverage.unchecked;
  if (const auto gap = std::ranges::find(gaps, Aspect::behaviour, &Unchecked::what); gap != gaps.end())
    return leave_untried(gap->why);
  report.coverage.checked.push_back(Aspect::behaviour);
}

void Trials::apply_fixes(Draft repaired, const Settings& settings, CheckpointReport& judged, CheckpointReport& report) {
  repairer_.repair_in_place(std::move(repaired), settings, judged);
  report.failure = judged.failure;
  if (judged.changes.written.empty()) return;
  if (!report.changes.written.empty() || !options_.output.empty())
    report.remarks.push_back(
        fmt::format("What the run showed was fixed in a repair of its own, which ckpt-doctor undo {} takes back.",
                    shell_path(judged.location.folder)));
  // The report's `originals` are those of the source.
  if (!options_.output.empty()) judged.changes.originals.clear();
  add_changes(judged.changes, report.changes);
}

}  // namespace ckpt_doctor
