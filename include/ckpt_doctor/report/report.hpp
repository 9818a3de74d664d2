#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "ckpt_doctor/engine/accounting.hpp"
#include "ckpt_doctor/engine/diagnose.hpp"

namespace ckpt_doctor {

// What became of one checkpoint.
struct Outcome {
  std::string path;
  std::string folder;
  Verdict verdict = Verdict::healthy;
  std::vector<Finding> findings;
  Strings remarks;
  bool is_blocked = false;
  bool is_partial = false;  // only selected rules were run

  Strings written;
  Strings removed;
  std::vector<LeftBehind> left_behind;
  std::string place_below_root;    // of the folder, under the path that was named
  std::string path_in_repository;  // where an upload of the folder belongs; empty at the top
  std::string originals;           // where the replaced files are kept
  std::string destination;         // of --output, once written
  std::string failure;             // why a repair could not be carried out

  bool is_dry_run = false;        // `written` and `removed` are only planned
  bool writes_elsewhere = false;  // under --output, `removed` is only left out of the copy
  std::uint64_t needed_space = 0;

  std::string fix_command;    // the command that repairs it, before any choice
  bool lacks_output = false;  // it can only be repaired with --output, which was not given
  std::string sound_sibling;  // of a damaged checkpoint
  Strings components;
  Strings unsound_components;  // of a pipeline that takes its verdict from them
};

// Strings from files are escaped in every format, so that they cannot steer a terminal or forge an annotation.
std::string text_report(const std::vector<Outcome>& outcomes, bool has_colour);
std::string json_report(const std::vector<Outcome>& outcomes);
std::string sarif_report(const std::vector<Outcome>& outcomes, const std::vector<Rule>& rules);
std::string github_report(const std::vector<Outcome>& outcomes);

// The commands that would settle a finding that needs a choice, for its help.
Strings choice_commands(const Outcome& outcome, const Finding& finding);

// The commands that upload a repaired folder and delete from the Hub what the repair removed.
Strings upload_commands(const Outcome& outcome);

// The names with each series of shards folded into one glob.
Strings folded_files(const Strings& names);

inline bool is_fixed(const Finding& finding) { return finding.fix && finding.fix->is_applied; }

}  // namespace ckpt_doctor
