#pragma once

#include "api/repairer.hpp"
#include "model/trial.hpp"

namespace ckpt_doctor {

// How a checkpoint was checked.
struct TrialSubject {
  Settings settings;
  std::string lone_file;
  bool may_write = false;
};

// Carries out --run, on each checkpoint as its repair has left it.
class Trials {
 public:
  // Throws Error if the text cannot be used, or a Python lacks a library.
  Trials(const Options& options, Repairer& repairer, const Strings& paths);

  // Adds to the report what the run shows, and applies any fix that follows from it. A run that could not finish is
  // also one of the `failures`.
  void try_model(const TrialSubject& subject, CheckpointReport& report, Strings& failures);

 private:
  Trial trial_in(const std::string& python, const Json& request, const Strings& folders, std::string& failure);
  void apply_fixes(Draft repaired, const Settings& settings, CheckpointReport& judged, CheckpointReport& report);

  const Options& options_;
  Repairer& repairer_;
  Strings pythons_;
  std::string text_;
  bool was_interrupted_ = false;
};

}  // namespace ckpt_doctor
