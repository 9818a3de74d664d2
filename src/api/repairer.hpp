#pragma once

#include <optional>
#include <span>

#include "analysis/context/settings.hpp"
#include "ckpt_doctor/report.hpp"
#include "write/output_folder.hpp"

namespace ckpt_doctor {

// Carries out, or under `dry_run` describes, the repairs that diagnoses have worked out, and reports what came of them.
class Repairer {
 public:
  Repairer(const Options& options, Disk& disk) : options_(options), disk_(disk) {}

  // After Ctrl-C, no other checkpoint is begun.
  [[nodiscard]] bool was_interrupted() const { return was_interrupted_; }

  // Finishes or discards a repair that was stopped. Returns whether the folder must be scanned again.
  bool resume(CheckpointReport& report);
  void repair_in_place(Draft repaired, const Settings& settings, CheckpointReport& report);

  // With `output`, nothing is written until every checkpoint below the root has been diagnosed.
  void begin_copy(const std::string& root) { copy_ = std::make_unique<OutputFolder>(root, options_.output); }
  // `place` is the report's index in the list that `finish_copy` will get.
  void add_to_copy(Draft repaired, const Settings& settings, CheckpointReport& report, std::size_t place);
  void exclude_from_copy(const std::string& folder) { copy_->exclude(folder); }
  void finish_copy(const std::string& root, std::span<CheckpointReport> reports);

 private:
  // Runs a step, and returns false once its failure is in the report.
  bool attempt(CheckpointReport& report, const std::function<void()>& step);
  bool write_copy(std::span<CheckpointReport> reports);

  const Options& options_;
  Disk& disk_;
  bool was_interrupted_ = false;
  std::unique_ptr<OutputFolder> copy_;
  std::vector<std::size_t> copied_;
};

// The plan, with its account of the tensors and the check that its files must pass.
Plan checked_plan(Draft repaired, const Settings& settings, Changes& changes);

}  // namespace ckpt_doctor
