#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "ckpt_doctor/options.hpp"

namespace ckpt_doctor {

enum class Severity { note, warning, error };

// In the order of gravity.
enum class Verdict { healthy, repairable, repaired, needs_choice, damaged };

// A side of a checkpoint that can be checked.
enum class Aspect {
  files,
  layout,
  architecture,
  quantization,
  values,
  tokenizer,
  chat_template,
  generation,
  processor,
  base,
  source,
  training_state,
  behaviour,
  targets
};

// As JSON spells them.
std::string_view name_of(Severity severity);
std::string_view name_of(Verdict verdict);
std::string_view name_of(Aspect aspect);

// Whether training can go on from a checkpoint. Of two, the later one holds.
enum class Resuming { weights_only, unknown, works, differs, fails };

// What a rule says of one fault.
struct Problem {
  std::string rule;
  Severity severity = Severity::error;
  std::string file;     // relative to the checkpoint's folder
  std::string message;  // one line that stands on its own
  std::vector<std::string> details;
  std::vector<std::string> tensors;
  std::string help;
  std::vector<std::string> choices;    // the files that --keep could name to settle it
  bool are_choices_comparable = true;  // they name the same tensors, so `diff` helps to choose
  // Weights are lost, unreadable or ambiguous: while this stands, nothing in the checkpoint is changed.
  bool blocks_repair = false;
  std::string unsupported_by;           // the name of a target, if the fault lies only in what that takes
  Resuming resuming = Resuming::works;  // as far as this fault goes
  int fails_in =
      0;  // the major version of transformers that it is about, if that neither wrote the folder nor is a target
};

struct ReportedFix {
  enum class State {
    offered,    // it is unsafe, or waits for another finding to be settled
    planned,    // a repair with these options applies it
    resumable,  // an earlier repair began it
    applied
  };
  State state = State::offered;
  std::string summary;
  std::string guess;               // what an unsafe fix takes for granted; empty for a safe one
  bool is_safe_elsewhere = false;  // with --output, it needs no guess

  [[nodiscard]] bool is_safe() const { return guess.empty(); }
};

struct ReportedFinding : Problem {
  std::optional<ReportedFix> fix;
  bool is_curable = false;   // it goes away with all fixes, the unsafe ones included, or with one of its choices
  std::string cured_with{};  // the rule whose fix takes it away too, if it needs none of its own

  [[nodiscard]] bool has_fix(ReportedFix::State state) const { return fix && fix->state == state; }
  [[nodiscard]] bool is_fixed() const { return has_fix(ReportedFix::State::applied); }
};

struct Unchecked {
  Aspect what = Aspect::files;
  std::string why;
  std::string flag{};             // that closes the gap, if one does
  bool is_of_components = false;  // their own reports have the reasons
};

// A loader whose behaviour a report speaks for.
struct JudgedLoader {
  std::string id;
  std::string name;
  std::string version;
  bool is_named = false;  // by --target
};

// An aspect that the checkpoint has is in exactly one list. One that was checked only in part counts as unchecked.
struct Coverage {
  std::vector<Aspect> checked;
  std::vector<Unchecked> unchecked;
  std::vector<JudgedLoader> loaders;
};

// What a source file holds and the repaired model does not.
struct LeftBehind {
  std::string file;
  std::vector<std::string> names;  // of tensors, or the other keys of a training dictionary
};

// What a repair did to a folder, or under `dry_run` would do.
struct Changes {
  std::vector<std::string> written;
  std::vector<std::string> removed;  // and not written again; with `output`, only left out of the copy
  std::string originals;             // the folder that keeps the replaced files; empty when there are none
  std::vector<LeftBehind> left_behind;
  std::vector<std::string> not_copied;        // to `output`, since they are no files of the model
  std::string destination;                    // `output`, once it is written
  std::optional<std::uint64_t> needed_space;  // set when the changes are only planned
};

struct Location {
  std::string path;  // the folder, or the one file of it that was asked for
  std::string folder;
  std::string below_root;     // the folder, relative to the path that was named
  std::string in_repository;  // where an upload of the folder belongs; empty at the top
};

// What the next command depends on.
struct Advice {
  bool holds_kept_file = false;
  std::string output;          // a free name for --output, if the checkpoint cannot be repaired in place
  std::string usable_sibling;  // of a damaged checkpoint: the newest one that is not
  std::string local_folder;    // of a checkpoint on the Hub: where it can be repaired
  std::string download;        // the command that makes that folder, unless it is there
};

// A subfolder that a pipeline names.
struct Component {
  std::string name;
  std::optional<Verdict> verdict;  // nothing for one that is no checkpoint
  bool is_only_config = false;     // as a scheduler is; the pipeline's own rules read that
};

struct CheckpointReport {
  Location location;
  std::vector<ReportedFinding> findings;          // root causes first
  std::vector<ReportedFinding> ignored_blockers;  // left out by the options, and still in the way of a repair
  bool is_blocked = false;                        // weights stay lost, unreadable or ambiguous, so no fix is planned
  bool has_known_weights = false;                 // some are in a format that is read
  std::vector<Component> components;
  Coverage coverage;
  std::string base;        // the model that it was compared with
  std::uint64_t size = 0;  // of its weights, settings and training state
  Resuming resuming = Resuming::weights_only;
  std::vector<std::string> remarks;
  std::vector<std::string> skipped;  // sentences on what .ckpt-doctor.toml kept from being checked
  Changes changes;
  std::string failure;  // why a repair could not be carried out
  Advice advice;

  [[nodiscard]] Verdict own_verdict() const;  // leaving out the components
  [[nodiscard]] Verdict verdict() const;
};

// What --upload-to found in the repository.
struct Upload {
  std::string repository;              // as an hf:// address
  std::string commit;                  // empty when the upload creates the repository
  std::vector<std::string> leftovers;  // they would outlast the upload, and hide or contradict its files
  std::vector<std::string> commands;   // these upload the folder, and delete the leftovers
};

struct Report {
  Options options;
  std::vector<CheckpointReport> checkpoints;
  std::vector<std::string> failures;  // what could not be done, failed repairs included
  std::optional<Upload> upload;

  // Whether a finding of at least this severity was not fixed.
  [[nodiscard]] bool has_open(Severity severity) const;
};

enum class Verbosity { quiet, normal, verbose };

struct TextStyle {
  Verbosity verbosity = Verbosity::normal;
  bool has_colour = false;
  std::size_t width = 0;  // at which to break sentences; 0 for never
};

// Strings from files are escaped in every format, so that they cannot steer a terminal or forge an annotation.
std::string text_report(const Report& report, const TextStyle& style = {});
std::string json_report(const Report& report, std::string_view text = {});  // with that as the field `text`, if any
std::string sarif_report(const Report& report);
std::string github_report(const Report& report);

}  // namespace ckpt_doctor
