#include <array>

#include "analysis/context/audits.hpp"
#include "analysis/loaders/name_tables.hpp"
#include "rules/behaviour/figures.hpp"

namespace ckpt_doctor::rules::load_failure {
namespace {

void report_raised(const Context& context, const Trial& trial, const LoadFailure& failure, Findings& findings) {
  constexpr std::array deeds{"load the config", "load the tokenizer", "load the processor", "render the chat template",
                             "load the model",  "load the adapter",   "run the model"};
  using Part = LoadFailure::Part;
  const std::string deed = deeds.at(static_cast<std::size_t>(failure.part));
  if (failure.part != Part::processor) leave_unchecked(context, trial, "the library cannot " + deed, findings);
  if (failure.is_reported) return;
  const std::array<std::string, 4> files{config_name(), tokenizer_config_name, preprocessor_config_name, template_name};
  std::string file =
      failure.part < Part::model ? files.at(static_cast<std::size_t>(failure.part)) : weights_name_of(context);
  if (!contains(context.checkpoint.folder->entries, file)) file = ".";
  const bool may_want_other_input =
      failure.part == Part::forward || (failure.part == Part::chat_template && !failure.is_certain);
  Finding& finding = add_once(findings, may_want_other_input ? Severity::warning : Severity::error, file,
                              "the installed library cannot " + deed);
  finding.details.push_back(fmt::format("{}: {}", trial.library, failure.words));
  if (may_want_other_input) finding.help = "if it is made for other input than plain text, ignore this";
  if (!failure.cause.empty() && !contains(finding.details, "cause: " + failure.cause))
    finding.details.push_back("cause: " + failure.cause);
}

// What the table says of the same weights in the same version. The rules on tensors have reported that, and they know
// which absences are harmless. The library may spell the names differently, so they are not compared.
Audit foretold(const Context& context, const Trial& trial) {
  const std::vector<const WeightSet*> sets = context.primary_sets();
  if (sets.empty() || sets[0]->library == Library::peft || !sets[0]->is_intact()) return {};
  return audit_of(context, *sets[0],
                  trial.major == 4   ? std::optional(Version::transformers4)
                  : trial.major >= 5 ? std::optional(Version::transformers5)
                                     : std::nullopt);
}

void report_keys(const Context& context, const Trial& trial, const Strings& keys, Severity severity,
                 std::string_view deed, Findings& findings) {
  Strings names = filtered(keys, [&](const std::string& name) {
    return !findings.ignores(name) && !name_tables().pretraining_parts.match(name) &&
           !name_tables().used_only_in_training.match(name);
  });
  if (names.empty()) return;
  // A quantizer's or the folder's own code may deal with them.
  if (trial.is_quantized || trial.has_own_code)
    severity = severity == Severity::error ? Severity::warning : Severity::note;
  Finding& finding =
      add_once(findings, severity, weights_name_of(context), fmt::format("the installed library {}", deed));
  finding.details.push_back(fmt::format("{}, as {}: {}", trial.library, trial.class_name, summarize_names(names)));
  finding.tensors = std::move(names);
}

void check(const Context& context, Findings& findings) {
  for (const Trial& trial : *context.settings.trials) {
    for (const LoadFailure& failure : trial.failures) report_raised(context, trial, failure, findings);
    for (const std::string& obstacle : trial.obstacles) leave_unchecked(context, trial, obstacle, findings);
    if (trial.missing.empty() && trial.unexpected.empty()) continue;
    const Audit audit = foretold(context, trial);
    // Only a version that must work gets an error from the table.
    const bool is_told =
        trial.major == 0 || must_work(context, trial.major == 4 ? Version::transformers4 : Version::transformers5) ||
        std::ranges::none_of(audit.missing,
                             [](const auto& one) { return one.absence == architecture::Absence::damage; });
    if (audit.missing.empty() || !is_told)
      report_keys(context, trial, trial.missing, Severity::error, "makes up weights that are not stored", findings);
    if (audit.unexpected.empty())
      report_keys(context, trial, trial.unexpected, Severity::warning, "drops weights that are stored", findings);
  }
}

}  // namespace

Rule rule() {
  return {
      .name = "load-failure",
      .stage = Stage::text,
      .aspect = Aspect::behaviour,
      .summary = "Under `--run`, the installed library raises, or makes up or drops weights.",
      .explanation =
          "The config, tokenizer, processor, chat template, weights and adapter are loaded as a user would load them. "
          "That also covers classes that are newer than the tables. The finding has the library's own words. If "
          "another rule has found the same fault, the words are added to that finding, which becomes an error. "
          "Dropped weights are a warning. A package that is not installed is no fault of the folder, and leaves its "
          "behaviour unchecked.",
      .cause =
          "The folder was saved by a newer version than the one that is installed, or a file was edited or taken from "
          "another model. Where the words are known, the finding names the rule that explains them.",
      .trial_check = check,
  };
}

}  // namespace ckpt_doctor::rules::load_failure
