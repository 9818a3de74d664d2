#pragma once

#include <functional>
#include <span>

#include "write/copy_layout.hpp"
#include "write/output_folder.hpp"

namespace ckpt_doctor {

// Carries out, or under `dry_run` describes, the repairs that diagnoses have worked out, and reports what came of them.
class Repairer {
 public:
  Repairer(const Options& options, Disk& disk) : options_(options), disk_(disk) {}

  // After Ctrl-C, no other checkpoint is begun.
  [[nodiscard]] bool was_interrupted() const { return was_interrupted_; }

  // Finishes or discards a repair that was stopped. Returns nothing once its failure is in the report.
  std::optional<Changes> resume(CheckpointReport& report);
  void repair_in_place(Draft repaired, const Settings& settings, CheckpointReport& report);

  // With `output`, nothing is written until every checkpoint below the root has been diagnosed.
  void begin_copy(const std::string& root) { output_ = output_folder_at(options_.output, root, root); }
  // `place` is the report's index in the list that `finish_copy` will get.
  void add_to_copy(Draft repaired, const Settings& settings, CheckpointReport& report, std::size_t place);
  void finish_copy(const std::string& root, const Strings& excluded, std::span<CheckpointReport> reports);

 private:
  // Runs a step, and returns false once its failure is in the first report, or a fault in that of its checkpoint.
  bool attempt(const std::vector<CheckpointReport*>& reports, const std::function<void()>& step);
  void note_success(CheckpointReport& report, std::uint64_t size) const;

  const Options& options_;
  Disk& disk_;
  bool was_interrupted_ = false;
  OutputFolder output_;
  std::vector<CopiedModel> models_;
  std::vector<std::size_t> copied_;
};

// One call may make several repairs of a folder, as when it first completes one that was interrupted.
void add_changes(const Changes& later, Changes& all);

// Tells what `resume` did, in the report on the folder as it left it.
void note_resumed(const Changes& changes, CheckpointReport& report);

}  // namespace ckpt_doctor
