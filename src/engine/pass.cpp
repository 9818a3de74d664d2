#include "engine/pass.hpp"

#include <unordered_set>

#include "analysis/context/comparisons.hpp"
#include "engine/vetoes.hpp"

namespace ckpt_doctor {
namespace {

bool is_about_ignored_tensors(const Finding& finding, const Settings& settings) {
  const auto is_ignored = [&](const std::string& tensor) { return settings.ignores(finding.rule, tensor); };
  return !finding.tensors.empty() && std::all_of(finding.tensors.begin(), finding.tensors.end(), is_ignored);
}

void add_to_pass(const Context& context, Stage stage, Finding finding, Pass& pass) {
  if (const std::string veto = finding.fix ? veto_of(*finding.fix, context.checkpoint, context.settings) : "";
      !veto.empty()) {
    finding.details.push_back(fmt::format("There is no fix while {}.", veto));
    finding.help.clear();
    finding.fix.reset();
  }
  // The rules know what transformers wants, which is no evidence of what another library does.
  if (const auto& owner = context.checkpoint.folder->owner; owner && finding.fix && stage > Stage::files)
    finding.fix->assume(fmt::format("{}, which saved this folder, still loads it afterwards", owner->name));
  if (stage == Stage::text) finding.blocks_repair = false;
  if (context.settings.reports(finding.rule) && !is_about_ignored_tensors(finding, context.settings)) {
    pass.findings.push_back({std::move(finding), stage});
  } else if (finding.blocks_repair && stage <= Stage::layout) {
    pass.ignored_blockers.push_back(std::move(finding));
  }
}

std::optional<DataFault> run_rule(const Context& context, const Rule& rule, const Check& check, Pass& pass) {
  Findings findings(rule.name, context.settings);
  try {
    check(context, findings);
  } catch (const OverBudget& error) {
    findings.unchecked(aspect_of(rule), error.what());
  } catch (const DataFault& fault) {
    return fault;
  } catch (const ReadError& error) {
    return DataFault(DataFault::Kind::unreadable, error.path(), defect_of(error).message);
  }
  for (Finding& finding : findings.found) {
    attribute_to_model(context, finding);
    add_to_pass(context, rule.stage, std::move(finding), pass);
  }
  pass.gaps.insert(pass.gaps.end(), findings.gaps.begin(), findings.gaps.end());
  return std::nullopt;
}

// Why a stage's rules cannot run; empty when they can.
std::string obstacle_to(Stage stage, const Pass& pass) {
  if (std::ranges::any_of(pass.findings, &Finding::hides_others) || (stage == Stage::model && pass.is_blocked()))
    return "skipped while weights are lost, unreadable or in conflict";
  return "";
}

void add_gap(const Rule& rule, const std::string& why, Pass& pass, const std::string& flag = "") {
  pass.gaps.push_back({aspect_of(rule), why, flag});
  if (rule.second_aspect) pass.gaps.push_back({*rule.second_aspect, why, flag});
}

void run_stage(const Context& context, const std::vector<Rule>& rules, Stage stage, Pass& pass) {
  std::string obstacle = obstacle_to(stage, pass);
  const bool is_quick = stage == Stage::values && !context.settings.deep;
  for (const Rule& rule : rules) {
    if (rule.stage != stage) continue;
    const bool is_wanted = context.settings.reports(rule.name);
    if (!obstacle.empty() || is_quick || !is_wanted)
      add_gap(rule,
              !obstacle.empty() ? obstacle
              : is_quick        ? "only --deep reads them all"
                                : "some rules are turned off",
              pass, obstacle.empty() && is_quick ? "--deep" : "");
    const Check& check = is_quick ? rule.quick_check : rule.check;
    // A rule that is turned off still guards the repair, if it is about lost or ambiguous weights.
    if (!obstacle.empty() || !check || (!is_wanted && stage > Stage::layout)) continue;
    const auto fault = run_rule(context, rule, check, pass);
    if (!fault) continue;
    Finding finding = finding_of(*fault, context.checkpoint.folder->path, rules);
    add_gap(rule, finding.file + " could not be read", pass);
    if (stage == Stage::values) obstacle = pass.gaps.back().why;  // each rule would read up to the same fault
    std::erase_if(pass.findings,
                  [&](const Finding& old) { return old.rule == finding.rule && old.file == finding.file; });
    add_to_pass(context, stage, std::move(finding), pass);
  }
}

// One fault is reported once.
void drop_explained(Stage stage, Pass& pass) {
  Strings names;
  for (const StagedFinding& finding : pass.findings) std::ranges::copy(finding.explained, std::back_inserter(names));
  if (names.empty()) return;
  const std::unordered_set<std::string_view> explained(names.begin(), names.end());
  const auto is_explained = [&](const std::string& tensor) { return explained.contains(tensor); };
  std::erase_if(pass.findings, [&](const StagedFinding& finding) {
    return finding.stage == stage && finding.explained.empty() && !finding.tensors.empty() &&
           std::ranges::all_of(finding.tensors, is_explained);
  });
}

}  // namespace

bool is_applicable(const Finding& finding, Allowed allowed) {
  if (!finding.fix || finding.fix->edits.empty() || finding.severity == Severity::note) return false;
  return allowed == Allowed::all || (allowed == Allowed::safe && finding.fix->is_safe());
}

bool Pass::is_blocked() const {
  return !ignored_blockers.empty() || std::ranges::any_of(findings, &Finding::blocks_repair);
}

bool Pass::offers_fix(Allowed allowed) const {
  return std::ranges::any_of(findings, [&](const Finding& finding) { return is_applicable(finding, allowed); });
}

Pass run_pass(const Context& context, const std::vector<Rule>& rules, Allowed allowed) {
  Pass pass;
  for (const Stage stage : {Stage::files, Stage::layout, Stage::tensors, Stage::model, Stage::text, Stage::values}) {
    run_stage(context, rules, stage, pass);
    drop_explained(stage, pass);
    if (std::ranges::any_of(pass.findings, &Finding::hides_others))
      std::erase_if(pass.findings, std::not_fn(&Finding::hides_others));
    if (pass.offers_fix(allowed)) break;
  }
  if (rests_on_samples(context)) pass.gaps.push_back({Aspect::layout, OverBudget().what()});
  return pass;
}

}  // namespace ckpt_doctor
