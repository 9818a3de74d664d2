#include "base/path.hpp"
#include "formats/trainer_state.hpp"
#include "rules/repository/checks.hpp"

namespace ckpt_doctor::rules::missing_file {
namespace {

class ResumeCheck {
 public:
  ResumeCheck(const Checkpoint& checkpoint, Findings& findings)
      : state_(checkpoint.folder->training),
        findings_(findings),
        is_step_(matches_glob("checkpoint-#", base_name(checkpoint.folder->resolved_path))) {
    for (const WeightSet& set : checkpoint.sets) {
      if (set.distribution && set.distribution->is_deepspeed) deepspeed_ = &*set.distribution;
      // Where the folder has no other weights, their loss is an error of another rule.
      if (set.distribution && set.distribution->folder == "pytorch_model_fsdp_0" && checkpoint.sets.size() > 1)
        fsdp_ = &*set.distribution;
    }
    for (const WeightFile& file : checkpoint.folder->other_pickles) {
      if (file.defect(Defect::Kind::absent) != nullptr && contains(state_.optimizer_names, top_of(file.name)))
        absent_parts_.push_back(file.name);
    }
    const auto is_step = [](const std::string& name) { return matches_glob("global_step#", name); };
    lacks_latest_ = state_.latest_tag.empty() && std::ranges::any_of(checkpoint.folder->entries, is_step);
  }

  void run() {
    if (holds(incomplete_save_marker)) return report_marker();
    const bool is_trainers = holds(trainer_state_name) || holds("rng_state*.pth") || holds("training_args.bin");
    const bool is_accelerates = holds("random_states_#.pkl") || (holds("scheduler.bin") && holds("optimizer.bin"));
    if (is_trainers) {
      check_trainer();
    } else if (is_accelerates) {
      check_accelerate();
    } else if (deepspeed_ == nullptr) {
      findings_.unchecked(Aspect::training_state, "it was not saved by Trainer, accelerate or DeepSpeed");
    }
    if (is_trainers || is_accelerates) check_fsdp();
    // Rank files alone are often kept only for their weights.
    if (deepspeed_ != nullptr) check_deepspeed(is_trainers || is_accelerates ? Severity::warning : Severity::note);
  }

 private:
  [[nodiscard]] bool holds(std::string_view glob) const {
    return std::ranges::any_of(state_.names, [&](const auto& name) { return matches_glob(glob, name); });
  }

  [[nodiscard]] bool has_optimizer() const { return holds("optimizer*") || holds("rank#-of-#-optimizer.pt"); }

  Finding& add(Severity severity, const std::string& file, std::string_view message) {
    Finding& finding = findings_.add(severity, file, "{}", message);
    finding.resuming = Resuming::fails;
    return finding;
  }

  Finding& report(const std::string& file, std::string_view outcome, Severity severity = Severity::warning) {
    Finding& finding = add(severity, file, fmt::format("{} is absent, so {}", file, outcome));
    finding.details = {"Loading the model does not need it."};
    return finding;
  }

  void report_random_state(const std::string& file) {
    report(file, "a resumed run silently goes on with other random numbers").resuming = Resuming::differs;
  }

  // Trainer writes trainer_state.json last, and never looks at its own marker when it resumes.
  void report_marker() {
    const bool has_state = state_.log && !state_.log->is_cut;
    Finding& finding =
        add(Severity::warning, std::string(incomplete_save_marker),
            fmt::format("Trainer's save on SIGTERM did not finish, so resuming {}", has_state ? "may fail" : "raises"));
    finding.details = {fmt::format("It removes {} once all files are written.", incomplete_save_marker)};
    finding.help = "resume from an earlier checkpoint by its path, since resume_from_checkpoint=True takes the newest";
    findings_.unchecked(Aspect::training_state, "its save did not finish");
  }

  // Each rank reads the file with its own number.
  void check_numbering(const std::string& start, const std::string& end) {
    const std::string glob = start + "#" + end;
    std::uint64_t count = 0;
    for (const std::string& name : state_.names) count += matches_glob(glob, name) ? 1U : 0U;
    if (count > 0 && deepspeed_ != nullptr && deepspeed_->missing_files.empty())
      count = std::max(count, deepspeed_->rank_count);
    for (std::uint64_t rank = 0; rank < count; ++rank) {
      if (const std::string name = fmt::format("{}{}{}", start, rank, end); !contains(state_.names, name))
        return report_random_state(name);
    }
  }

  void check_trainer() {
    if (holds(trainer_state_name) && !state_.log)
      findings_.unchecked(Aspect::training_state, "trainer_state.json could not be read");
    if (state_.log && state_.log->is_cut)
      add(Severity::warning, trainer_state_name, "trainer_state.json is empty or cut short, so resuming raises");
    // This is what save_only_model writes, and save_model at the end of a run.
    if (!has_optimizer() && !holds("scheduler.pt") && !holds("rng_state*.pth") && deepspeed_ == nullptr) {
      // A save that was killed leaves the same files as save_model.
      if (is_step_ && !holds(trainer_state_name)) report(trainer_state_name, "resuming raises", Severity::note);
      return;
    }
    if (!holds(trainer_state_name)) report(trainer_state_name, "resuming raises");
    if (!holds("rng_state*.pth")) report_random_state("rng_state.pth");
    check_numbering("rng_state_", ".pth");
    if (lacks_latest_)
      add(Severity::warning, "latest", "DeepSpeed's file `latest` is absent or empty, so resuming raises");
    if (deepspeed_ != nullptr || lacks_latest_) {
      if (!holds("scheduler.pt"))
        report("scheduler.pt", "resuming raises, unless DeepSpeed runs the scheduler", Severity::note);
      return;
    }
    // Trainer loads both or neither.
    if (!has_optimizer() || !holds("scheduler.pt"))
      report(has_optimizer() ? "scheduler.pt" : "optimizer.pt",
             "a resumed run silently restarts the optimizer and the learning rate schedule");
  }

  void check_accelerate() {
    if (deepspeed_ == nullptr && !has_optimizer()) report("optimizer.bin", "load_state raises");
    if (deepspeed_ == nullptr && has_optimizer() && !holds("scheduler.bin"))
      report("scheduler.bin", "load_state raises if the run has a scheduler", Severity::note);
    if (!holds("random_states_#.pkl")) report_random_state("random_states_0.pkl");
    check_numbering("random_states_", ".pkl");
  }

  void check_fsdp() {
    if (!absent_parts_.empty()) report(absent_parts_[0], "resuming raises");
    if (fsdp_ == nullptr) return;
    if (!fsdp_->missing_files.empty()) {
      report(fsdp_->missing_files[0], "resuming raises");
    } else if (fsdp_->broken_file.ends_with(".distcp")) {
      add(Severity::warning, fsdp_->broken_file, fsdp_->refusal + ", so resuming raises");
    }
  }

  void check_deepspeed(Severity severity) {
    if (deepspeed_->is_folder_absent) {
      if (severity != Severity::note) report(deepspeed_->tag, "resuming raises");
    } else if (deepspeed_->lacks_masters) {
      add(severity, deepspeed_->folder.empty() ? "." : deepspeed_->folder,
          "the optimizer's files, *_optim_states.pt, are absent, so resuming raises");
    } else if (!deepspeed_->missing_files.empty()) {
      if (severity != Severity::note) report(deepspeed_->missing_files[0], "resuming raises");
    }
  }

  const TrainingState& state_;
  Findings& findings_;
  bool is_step_;
  const Distribution* deepspeed_ = nullptr;
  const Distribution* fsdp_ = nullptr;
  Strings absent_parts_;
  bool lacks_latest_ = false;
};

}  // namespace

void check_training_state(const Context& context, Findings& findings) {
  const Checkpoint& checkpoint = context.checkpoint;
  // A commit holds what is to be published, which need not be all that a run resumes from.
  if (checkpoint.folder->staged) return findings.unchecked(Aspect::training_state, "a commit need not hold all of it");
  if (checkpoint.folder->is_unwritten_step) {
    Finding& finding =
        findings.add(Severity::warning, ".", "the newest step holds no weights, so resume_from_checkpoint=True raises");
    finding.help = "its save was stopped or is still running; resume from an earlier checkpoint by its path";
    finding.resuming = Resuming::fails;
  }
  if (!checkpoint.folder->training.names.empty()) ResumeCheck(checkpoint, findings).run();
}

}  // namespace ckpt_doctor::rules::missing_file
