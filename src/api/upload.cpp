#include "api/upload.hpp"

#include <map>
#include <set>

#include "api/advice.hpp"
#include "api/run.hpp"
#include "api/settings_file.hpp"
#include "api/succession.hpp"
#include "api/upload_contents.hpp"
#include "api/upload_gaps.hpp"
#include "base/checksum.hpp"
#include "base/error.hpp"
#include "base/path.hpp"
#include "base/wording.hpp"
#include "model/file_names.hpp"
#include "report/commands.hpp"
#include "rules/registry.hpp"
#include "scan/scan.hpp"
#include "source/hub/source.hpp"
#include "source/local_disk.hpp"
#include "source/overlay.hpp"
#include "write/model_files.hpp"

namespace ckpt_doctor {
namespace {

using Names = std::set<std::string>;  // of files, relative to the uploaded folder
using FindingKey = std::tuple<std::string, std::string, std::string, Severity>;

FindingKey key_of(const CheckpointReport& checkpoint, const ReportedFinding& finding) {
  return {checkpoint.location.path, finding.rule, finding.file, finding.severity};
}

std::set<FindingKey> faults_in(const Report& report, Severity least = Severity::warning) {
  std::set<FindingKey> keys;
  for (const CheckpointReport& checkpoint : report.checkpoints) {
    for (const ReportedFinding& finding : checkpoint.findings) {
      if (finding.severity >= least) keys.insert(key_of(checkpoint, finding));
    }
  }
  return keys;
}

void withdraw_fix(ReportedFinding& finding, std::string help) {
  finding.fix.reset();
  finding.choices.clear();
  finding.help = std::move(help);
}

// The checkpoint in a folder, or the pipeline that names it.
bool speaks_for(const CheckpointReport& checkpoint, const std::string& folder) {
  const auto is_it = [&](const Component& one) { return join_path(checkpoint.location.folder, one.name) == folder; };
  return checkpoint.location.folder == folder || std::ranges::any_of(checkpoint.components, is_it);
}

class UploadCheck {
 public:
  UploadCheck(const std::string& folder, const HubAddress& address, const Options& options, Bases& bases)
      : options_(options),
        bases_(bases),
        hub_(address, HubSource::Use::uploading),
        contents_(contents_of_upload(folder, address, hub_)) {
    if (hub_.status(address.text()).type == FileType::regular) fail("{} is a file, and no folder", address.text());
    for (const std::string& name : contents_.sent) {
      if (is_name_for_credentials(base_name(name)))
        fail("the upload would publish {}, which usually holds credentials; move it away, or add it to {}",
             contents_.local_path(name),
             address.path.empty() ? contents_.local_path(".gitignore") : "the repository's .gitignore");
    }
    for (const auto& entry : hub_.listing().files) {
      const auto name = address.path.empty() ? entry.first : relative_path(address.path, entry.first);
      if (name && !contents_.sent.contains(*name)) staying_.insert(*name);
    }
    gaps_ = gaps_in_upload(contents_, hub_, without({}));
  }

  Report run() && {
    report_ = judge_without({}, options_);
    withdraw_fixes_of_remote_files();
    const Names leftovers = find_leftovers();
    add_gaps();
    raise_refusals();
    note_old_variants();
    if (const Strings folders = models_left_out(contents_); !folders.empty())
      remark(fmt::format("The weights in {} are not uploaded, and were not checked.", listing(folders)));
    if (const Strings extras = extras_in_upload(contents_); !extras.empty())
      remark(fmt::format("Beside the model, the upload publishes {}.", listing(extras, 12)));

    const HubAddress& address = contents_.address;
    Upload upload{address.text(), hub_.commit(), {leftovers.begin(), leftovers.end()}};
    upload.commands = upload_commands(address.id, contents_.folder, address.path, upload.leftovers,
                                      address.revision.empty() ? "" : " --revision=" + shell_quote(address.revision));
    report_.upload = std::move(upload);
    return std::move(report_);
  }

 private:
  // The repository after the upload, and after some of the files that it leaves there are deleted.
  [[nodiscard]] Overlay without(const Names& deleted) const {
    std::set<std::string> leaving;
    for (const std::string& name : deleted) leaving.insert(contents_.remote_path(name));
    std::map<std::string, std::string> arriving;
    for (const std::string& name : contents_.sent) arriving[contents_.remote_path(name)] = contents_.local_path(name);
    return {hub_, std::move(leaving), local_disk(), std::move(arriving)};
  }

  Report judge_without(const Names& deleted, const Options& options) {
    const Overlay repository = without(deleted);
    const std::string& folder = contents_.folder;
    const std::string remark =
        hub_.commit().empty()
            ? fmt::format("{} does not exist yet, so only {} was judged.", contents_.address.id, folder)
            : fmt::format("This is {} laid over commit {}.", folder, hub_.commit());
    return run_over({{contents_.address.text(), &repository, nullptr, contents_.address, folder, remark}},
                    RunKind::check, options, bases_);
  }

  void remark(std::string text) {
    if (!report_.checkpoints.empty()) report_.checkpoints[0].remarks.push_back(std::move(text));
  }

  // Calls `change` with each finding that passes the test, which takes its checkpoint too.
  void for_findings(const auto& test, const auto& change) {
    for (CheckpointReport& checkpoint : report_.checkpoints) {
      for (ReportedFinding& finding : checkpoint.findings) {
        if (test(checkpoint, finding)) change(finding);
      }
    }
  }

  // A repair of the local folder cures only what that folder shows by itself.
  void withdraw_fixes_of_remote_files() {
    std::optional<std::set<FindingKey>> own;
    const auto needs_remote_files = [&](const CheckpointReport& checkpoint, const ReportedFinding& finding) {
      if (staying_.empty() || !checkpoint.advice.download.empty() || (!finding.fix && finding.choices.empty()))
        return false;
      if (!own) own = faults_in(judge_without(staying_, options_), Severity::note);
      return !own->contains(key_of(checkpoint, finding));
    };
    for_findings(needs_remote_files, [&](ReportedFinding& finding) {
      withdraw_fix(finding, fmt::format("this involves files that only the repository has; copy those that belong to "
                                        "this model into {}, and repair it there",
                                        contents_.folder));
    });
  }

  const Succession& succession_of(const std::string& name) {
    const std::string folder = contents_.remote_path(folder_in(name));
    if (!successions_.contains(folder))
      successions_[folder] = {scan_checkpoint(without(staying_), folder), scan_checkpoint(without({}), folder)};
    return successions_.at(folder);
  }

  // The remote files that the upload brings a replacement for. Nothing else is ever proposed for deletion.
  Names replaced_files() {
    Names folders;
    for (const std::string& name : contents_.sent) folders.insert(folder_in(name));
    Names replaced;
    for (const std::string& name : staying_) {
      const std::string file(base_name(name));
      // hf deletes no file that the folder has, even if the Hub then ignores it.
      if (contents_.withheld.contains(name) || !folders.contains(folder_in(name)) ||
          !(suggests_checkpoint(file) || part_of(file)) || !succession_of(name).outdates(file))
        continue;
      const std::string sole = succession_of(name).sole_content_of(file);
      if (sole.empty()) {
        replaced.insert(name);
      } else {
        explain_only_copy(name, sole);
      }
    }
    return replaced;
  }

  void explain_only_copy(const std::string& name, const std::string& content) {
    const auto is_about_it = [&](const CheckpointReport& checkpoint, const ReportedFinding& finding) {
      return finding.severity != Severity::note &&
             join_path(checkpoint.location.folder, finding.file) == contents_.remote_path(name);
    };
    for_findings(is_about_it, [&](ReportedFinding& finding) {
      withdraw_fix(finding, fmt::format("no deletion is proposed, because the repository would lose its only {}; "
                                        "upload a replacement too, or upload to another repository or folder",
                                        content));
    });
  }

  // The fewest files whose deletion removes every fault that deleting can.
  Names find_leftovers() {
    const std::set<FindingKey> present = faults_in(report_);
    Names deleted = present.empty() ? Names() : replaced_files();
    if (deleted.empty()) return {};
    std::map<std::string, Names> groups;  // by the glob that would delete them
    for (const std::string& name : deleted) groups[folded_files({name})[0]].insert(name);
    Report best = judge_without(deleted, options_);
    for (const auto& [glob, names] : groups) {
      Names fewer = deleted;
      for (const std::string& name : names) fewer.erase(name);
      Report other = judge_without(fewer, options_);
      // The upload may rely on a file that is there, such as the merges of its vocabulary.
      const bool is_needed = faults_in(other, Severity::error).size() < faults_in(best, Severity::error).size();
      if (!is_needed && !std::ranges::includes(faults_in(best), faults_in(other))) continue;
      deleted = std::move(fewer);
      best = std::move(other);
    }
    if (deleted.empty()) return {};
    if (const std::string doubt = doubt_about_deleting(deleted); !doubt.empty()) {
      remark(fmt::format("No deletion is proposed, because {}.", doubt));
      return {};
    }
    const std::set<FindingKey> lasting = faults_in(best);
    if (std::ranges::includes(lasting, present)) return {};
    const auto goes_away = [&](const CheckpointReport& checkpoint, const ReportedFinding& finding) {
      return finding.severity != Severity::note && !lasting.contains(key_of(checkpoint, finding));
    };
    for_findings(goes_away, [](ReportedFinding& finding) {
      withdraw_fix(finding,
                   "this comes from files that an upload would leave in the repository; delete them as you upload");
      finding.is_curable = true;
    });
    return deleted;
  }

  // Old files are given up only for new ones that pass every rule, also those that the user has switched off.
  std::string doubt_about_deleting(const Names& deleted) {
    Options every_rule = options_;
    every_rule.select = every_rule.ignore = Strings();
    const Report kept = judge_without(deleted, every_rule);
    for (const std::string& name : deleted) {
      const std::string folder = contents_.remote_path(folder_in(name));
      for (const auto& [place, gap] : gaps_) {
        if (place == folder_in(name) && gap.severity == Severity::error) return gap.message;
      }
      bool is_complete = false;
      for (const CheckpointReport& checkpoint : kept.checkpoints) {
        if (!speaks_for(checkpoint, folder)) continue;
        if (std::ranges::count(checkpoint.findings, Severity::error, &Problem::severity) > 0)
          return fmt::format("{} would have errors without its old files too", checkpoint.location.path);
        if (checkpoint.location.folder == folder)
          is_complete = contains(checkpoint.coverage.checked, Aspect::architecture);
      }
      if (!is_complete && succession_of(name).is_of_larger_set(std::string(base_name(name))))
        return fmt::format("the old weights in {} have more tensors, and nothing shows that yours are complete",
                           folder);
    }
    return "";
  }

  void add_gaps() {
    std::vector<CheckpointReport>& checkpoints = report_.checkpoints;
    for (const auto& [name, gap] : gaps_) {
      if (!settings_for(local_disk(), contents_.local_path(name), options_).settings.reports(gap.rule)) continue;
      const std::string folder = contents_.remote_path(name);
      auto owner = std::ranges::find(checkpoints, folder, [](const auto& one) { return one.location.path; });
      if (owner == checkpoints.end()) owner = checkpoints.insert(owner, CheckpointReport{{folder, folder}});
      owner->findings.insert(gap.severity == Severity::error ? owner->findings.begin() : owner->findings.end(), gap);
    }
    judge_pipelines(checkpoints);
  }

  // hf has the Hub judge the folder's card first, and sends nothing if that fails.
  void raise_refusals() {
    const auto is_refusal = [&](const CheckpointReport& checkpoint, const ReportedFinding& finding) {
      return finding.rule == rule_for(Concern::rejected_card) &&
             checkpoint.location.folder == contents_.address.text() && contents_.sent.contains(finding.file);
    };
    for_findings(is_refusal, [](ReportedFinding& finding) { finding.severity = Severity::error; });
  }

  void note_old_variants() {
    std::set<std::pair<std::string, Library>> renewed;
    for (const std::string& name : contents_.sent) {
      const auto fresh = parse_weight_name(base_name(name));
      if (fresh && fresh->variant.empty()) renewed.emplace(folder_in(name), fresh->library);
    }
    Strings variants;
    for (const std::string& name : staying_) {
      const auto old = parse_weight_name(base_name(name));
      if (old && !old->variant.empty() && renewed.contains({folder_in(name), old->library})) variants.push_back(name);
    }
    if (variants.empty()) return;
    remark(fmt::format("The upload does not replace {}, so whoever asks for that variant gets the old weights.",
                       listing(folded_files(variants))));
  }

  const Options& options_;
  Bases& bases_;
  HubSource hub_;
  UploadContents contents_;
  Names staying_;  // the remote files that the upload does not overwrite
  std::multimap<std::string, ReportedFinding> gaps_;
  std::map<std::string, Succession> successions_;  // by remote folder
  Report report_;
};

}  // namespace

Report check_upload(const std::string& folder, const Options& options, Bases& bases) {
  const std::string path = place_of(local_disk(), folder).path;
  if (status_of(path).type != FileType::folder) fail("{}: --upload-to goes with a folder", path);
  if (!is_address(options.upload_to)) fail("--upload-to takes an address such as hf://OWNER/NAME");
  const HubAddress address = parse_hub_address(options.upload_to);
  if (is_hash(address.revision)) fail("{}: an upload goes to a branch, and not to a commit", address.text());
  return UploadCheck(path, address, options, bases).run();
}

}  // namespace ckpt_doctor
