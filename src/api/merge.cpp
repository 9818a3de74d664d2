#include "analysis/lora/merge.hpp"

#include <nlohmann/json.hpp>

#include "analysis/loaders/loaders.hpp"
#include "api/advice.hpp"
#include "api/bases.hpp"
#include "api/examine.hpp"
#include "api/merge_plan.hpp"
#include "api/merged_folder.hpp"
#include "api/places.hpp"
#include "api/settings_file.hpp"
#include "base/executor.hpp"
#include "ckpt_doctor/ckpt_doctor.hpp"
#include "engine/diagnose.hpp"
#include "engine/edits.hpp"
#include "engine/pass.hpp"
#include "formats/json/json.hpp"
#include "rules/registry.hpp"
#include "scan/scan.hpp"
#include "source/hub/cache.hpp"
#include "write/copy_layout.hpp"
#include "write/output_folder.hpp"

namespace ckpt_doctor {
namespace {

// The files beside the weights do not decide what a merge computes. The final check reports on them.
bool stands_in_the_way(const Problem& problem) {
  return problem.severity == Severity::error && (rule_named(problem.rule).stage != Stage::text);
}

CheckpointReport report_on(const Checkpoint& checkpoint, const Settings& settings) {
  CheckpointReport report = diagnose(checkpoint, settings, all_rules()).report;
  if (is_cache_snapshot(checkpoint.folder->path)) report.advice.output = free_output_name(report.location);
  return report;
}

std::string rounding_sentence(double share, const lora::Merge& merge) {
  const auto dtype_of = [](const lora::UpdatedWeight& weight) { return weight.written.dtype; };
  return fmt::format("{:.1f}% of the update survives rounding to {}", 100 * share,
                     info(dtype_of(std::ranges::min(merge.updated, {}, dtype_of))).torch_name);
}

class Merger {
 public:
  Merger(const std::string& path, const Options& options)
      : options_(options),
        adapter_(scan_checkpoint(local_disk(), folder_of(local_disk(), place_of(local_disk(), path).path))) {
    if (!adapter_.has_config(Library::peft) && adapter_.candidates(Library::peft).empty())
      fail("{} holds no adapter: there is no adapter_config.json", adapter_.folder->path);
    PathSettings read = settings_for(local_disk(), adapter_.folder->path, options);
    settings_ = std::move(read.settings);
    skipped_ = std::move(read.skipped);
    settings_.base = Bases(options.base).base_of(adapter_, true);
    merged_.report.options = {.targets = options.targets, .ignore = options.ignore};
  }

  Merged run(Disk& disk) && {
    if (!settings_.base.obstacle.empty())
      fail("{} cannot be merged without its base: {}", adapter_.folder->path, settings_.base.obstacle);
    const Checkpoint& base = *settings_.base.checkpoint;
    const OutputFolder output = output_folder_at(options_.output, base.folder->path, adapter_.folder->path);
    if (const UnobeyedFlags flags = unobeyed_comparisons(base, options_); !flags.empty())
      fail("{}", flags.begin()->second);
    if (!check_both()) return std::move(*this).result();
    MergedFolder folder = merged_folder(base, adapter_);
    const MergePlan planned = plan_merge_into(folder.draft.checkpoint, adapter_, settings_);
    const lora::Merge& merge = planned.merge;
    unused_ = planned.unused;
    for (const Edit& edit : merge.edits) apply_edit(folder.draft, edit);
    if (const auto largest = settings_.max_shard_size)
      apply_edit(folder.draft, edit::Reshard{folder.draft.checkpoint.sets[0].id, *largest});
    merged_.surviving_share = lora::surviving_share_of(merge);
    judge_rounding(merge);
    if (!check_planned(folder.draft)) return std::move(*this).result();

    std::vector<CopiedModel> models;
    Plan& plan =
        models.emplace_back(CopiedModel{folder.files, make_plan(std::move(folder.draft), model_settings())}).plan;
    plan.sources = {adapter_.folder, base.folder};
    std::vector<LeftBehind> left_behind = plan.left_behind;
    Copy copy = lay_out_copy(base.folder->path, std::move(models));
    for (const SourceEntry& entry : copy.uncopied) folder.uncopied.push_back(path_below(entry.folder, entry.name));
    merged_.size = copy.plan.size();
    publish(disk, std::move(copy.plan), output);

    merged_.is_written = true;
    merged_.updated_tensors = merge.updated.size();
    describe_result(merge, folder, std::move(left_behind));
    return std::move(*this).result();
  }

 private:
  Merged result() && {
    for (CheckpointReport& report : merged_.report.checkpoints) report.skipped = skipped_;
    return std::move(merged_);
  }

  [[nodiscard]] Settings model_settings() const {
    Settings settings = settings_;
    settings.base = {};
    settings.dtype.reset();
    return settings;
  }

  // Returns whether the merge can go on.
  bool check_both() {
    Settings of_adapter = settings_;
    of_adapter.deep = true;  // one NaN in it would spread over a row or a column
    of_adapter.targets.clear();
    std::vector<CheckpointReport> reports{report_on(adapter_, of_adapter),
                                          report_on(*settings_.base.checkpoint, model_settings())};
    for (const ReportedFinding& finding : reports[0].findings) {
      if (finding.severity == Severity::warning)
        warnings_.push_back(fmt::format("The adapter has a warning[{}]: {}.", finding.rule, finding.message));
    }
    // Most folders do not say which model they hold, so the user is the one who can tell.
    const std::string recorded = json::find_string(adapter_.adapter_config(), "/base_model_name_or_path").value_or("");
    if (settings_.base.is_named && !recorded.empty() && recorded != options_.base &&
        !status_of(recorded).is_same_file(status_of(options_.base)))
      warnings_.push_back(
          fmt::format("The adapter names {} as its base, and --base is {}.", recorded.substr(0, 200), options_.base));
    const auto is_sound = [](const CheckpointReport& report) {
      return !report.is_blocked && std::ranges::none_of(report.findings, stands_in_the_way);
    };
    if (std::ranges::all_of(reports, is_sound)) return true;
    if (is_sound(reports[1])) {
      reports.pop_back();
      merged_.report.options.base = options_.base;
    }
    merged_.report.checkpoints = std::move(reports);
    return false;
  }

  void judge_rounding(const lora::Merge& merge) {
    constexpr double enough = 0.9;
    const std::string rule = rule_for(Concern::lost_update);
    const double share = merged_.surviving_share.value_or(1);
    if (share >= enough || !settings_.reports(rule)) return;
    rounding_.push_back({{.rule = rule,
                          .severity = share < lora::least_surviving_share ? Severity::error : Severity::warning,
                          .file = ".",
                          .message = "only " + rounding_sentence(share, merge),
                          .help = "merge with --dtype float32, which keeps all of it"}});
  }

  bool check_planned(const Draft& model) {
    const Settings settings = model_settings();
    CheckpointReport report{{options_.output, options_.output}};
    for (Finding& finding : run_pass(Context(model, settings), all_rules(), Allowed::none).findings) {
      finding.fix.reset();  // there is nothing to repair yet
      if (stands_in_the_way(finding)) report.findings.push_back(as_reported(finding));
    }
    std::ranges::copy_if(rounding_, std::back_inserter(report.findings), stands_in_the_way);
    if (report.findings.empty()) return true;
    report.remarks = warnings_;
    report.remarks.emplace_back("These are the faults that the merged model would have.");
    merged_.report.checkpoints = {std::move(report)};
    return false;
  }

  void describe_result(const lora::Merge& merge, const MergedFolder& folder, std::vector<LeftBehind> left_behind) {
    CheckpointReport report =
        report_on(scan_checkpoint(local_disk(), without_trailing_slashes(options_.output)), model_settings());
    report.base = settings_.base.checkpoint->folder->path;
    report.remarks = {fmt::format("Merged {} into {} of its base, and wrote {} to {}.", adapter_.folder->path,
                                  count_of(merged_.updated_tensors, "tensor"), human_size(merged_.size),
                                  options_.output)};
    report.findings.insert(report.findings.begin(), rounding_.begin(), rounding_.end());
    if (const auto share = merged_.surviving_share; !merge.updated.empty() && rounding_.empty())
      report.remarks.push_back(share ? rounding_sentence(*share, merge) + "."
                                     : "The update is zero wherever it was sampled. Was the adapter trained?");
    if (!folder.from_adapter.empty())
      report.remarks.push_back(fmt::format("From the adapter: {}.", listing(folder.from_adapter, 8)));
    report.remarks.insert(report.remarks.end(), merge.remarks.begin(), merge.remarks.end());
    report.remarks.insert(report.remarks.end(), warnings_.begin(), warnings_.end());
    if (!unused_.empty()) left_behind.push_back({primary_set(adapter_, Library::peft)->name(), unused_});
    report.changes.not_copied = folder.uncopied;
    report.changes.left_behind = std::move(left_behind);
    merged_.report.checkpoints = {std::move(report)};
  }

  const Options& options_;
  Checkpoint adapter_;
  Settings settings_;
  Strings skipped_;
  Strings warnings_;
  std::vector<ReportedFinding> rounding_;
  Strings unused_;  // tensors of the adapter
  Merged merged_;
};

}  // namespace

Merged merge(const std::string& adapter, const Options& options, const Runtime& runtime) {
  if (options.output.empty()) fail("merge needs --output DIR");
  refuse_address(adapter, "merge", "merge", " --output " + shell_path(options.output));
  refuse_address(options.base, "merge",
                 fmt::format("merge {} --output {} --base", shell_path(adapter), shell_path(options.output)));
  const RuntimeScope scope(runtime);
  try {
    return Merger(adapter, options).run(disk_of(runtime));
  } catch (const Interrupted&) {
    throw;
  } catch (const Error& error) {
    fail("{}. Nothing was written", error.what());
  } catch (const DataFault& fault) {
    fail("{} {}. Nothing was written", fault.path(), fault.what());
  }
}

}  // namespace ckpt_doctor
