#pragma once

#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "analysis/context/context.hpp"
#include "base/error.hpp"
#include "model/finding.hpp"
#include "model/model.hpp"

namespace ckpt_doctor {

// Collects what one rule finds.
class Findings : public FindingList {
 public:
  Findings(std::string_view rule, const Settings& settings) : FindingList(rule), settings_(settings) {}

  // False for a rule that is turned off, and runs only to guard the repair.
  [[nodiscard]] bool are_reported() const { return settings_.reports(rule()); }
  // Whether the config file exempts a tensor from this rule.
  [[nodiscard]] bool ignores(std::string_view tensor) const { return settings_.ignores(rule(), tensor); }

 private:
  const Settings& settings_;
};

// Rules run stage by stage. All rules of a stage see the same state, so that one's fix hides nothing from another.
enum class Stage {
  files,    // can each file be read?
  layout,   // which files are the model?
  tensors,  // are its names and storage fit for loading?
  model,    // is it what the config describes? Skipped while weights are lost or ambiguous.
  text,     // do the tokenizer and the other files beside the weights work? Never blocks a repair.
  values    // what do the tensors hold? Without --deep, only a sample is read.
};

struct FileSurvey;

// A rule's check takes the whole checkpoint, or asks through one of the functions below for just what it needs. It is
// then called for each such thing that is there and can be read.
using Check = std::function<void(const Context&, Findings&)>;
using ModelCheck = std::function<void(const Context&, const Model&, Findings&)>;
using SetCheck = void (*)(const Context&, const WeightSet&, Findings&);
using ValueCheck = void (*)(const Context&, const WeightSet&, const WeightFile&, const FileSurvey&, Findings&);

Check on_models(ModelCheck check);      // each model, of any format
Check on_tensors(ModelCheck check);     // those of them that have weights
Check on_transformers(SetCheck check);  // the weights that transformers loads
Check on_adapter(SetCheck check);       // those that PEFT loads
Check on_primary_sets(SetCheck check);  // those of any library, or of a file that was named
Check on_loaded_sets(SetCheck check);   // those, and the self-contained ones
Check on_values(ValueCheck check);      // each weight file, with what its values hold
Check format_faults(FormatFault kind);  // reports what the format of each model knows
Check both(Check first, Check second);

// A fault that shows only when values are read, and that the reader throws.
struct ThrownFault {
  DataFault::Kind kind;
  std::string_view help;
};

// What code outside the rules finds or asks about. The one rule that declares a concern reports it.
enum class Concern {
  placeholders,   // a tensor that the settings exempt from this rule is no placeholder for any other
  lost_update,    // of a merge
  wrong_digest,   // of a blob in the Hugging Face cache
  garbled_text,   // of a run, which an error in the weights or the config may explain
  withheld_file,  // the remaining ones are of an upload
  lost_template,
  mixed_shards,
  half_moved_files,
  rejected_card
};

// One rule's whole story. `explain`, the manual's reference and SARIF are generated from these fields.
struct Rule {
  std::string_view name;
  Stage stage = Stage::files;
  std::optional<Aspect> aspect;  // that it helps to check, if not the usual one of its stage
  std::optional<Concern> concern;
  std::string_view summary;
  std::string_view explanation;            // what is wrong, and what loaders do with it
  std::string_view cause;                  // on the training side, and how to save properly
  std::string_view advice;                 // what to do if no fix is offered, and the finding has no help of its own
  std::string_view repair;                 // empty for a rule that never offers a fix
  std::vector<std::string_view> messages;  // parts of the errors that loaders and savers print; `*` is a gap
  Check check;
  bool (*recognises)(std::string_view log) = nullptr;  // for what `messages` cannot express
  bool shows_during_save = false;                      // a save or a copy that is still running looks the same
  std::optional<ThrownFault> reports;
  std::optional<Aspect> second_aspect;  // that it helps to check as well
  Check quick_check;                    // of a rule on values: what runs in its place without --deep
  Check trial_check;                    // judges the measurements of --run, once all else is checked and repaired
};

// A folder may hold many self-contained models. A finding about one names its file, and blocks no repair of the others.
void attribute_to_model(const Context& context, Finding& finding);

Aspect aspect_of(const Rule& rule);

// The finding for a thrown fault, under the rule that reports its kind.
Finding finding_of(const DataFault& fault, const std::string& folder, const std::vector<Rule>& rules);

}  // namespace ckpt_doctor
